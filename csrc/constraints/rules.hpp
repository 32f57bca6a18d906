// The options that decide what a row's children are.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "constraints/trie.hpp"
#include "sampling/masks.hpp"
#include "sampling/truncation.hpp"

namespace sbs {

inline Softmax make_softmax(double temperature) {
  return {.temperature = temperature, .inverse_temperature = 1 / temperature};
}

// Its copies share one list.
class EndTokens {
 public:
  EndTokens() = default;
  // They are distinct and sorted.
  explicit EndTokens(std::vector<std::uint32_t> tokens)
      : owner_(std::make_shared<std::vector<std::uint32_t>>(std::move(tokens))), all_(*owner_) {}

  std::span<const std::uint32_t> all() const { return all_; }
  bool contains(std::uint32_t token) const { return std::ranges::binary_search(all_, token); }

 private:
  std::shared_ptr<const std::vector<std::uint32_t>> owner_;
  std::span<const std::uint32_t> all_;
};

struct Rules {
  Softmax softmax;
  Masks masks = {};
  Truncation truncation = {};
  EndTokens end_tokens = {};
  std::uint32_t min_length = 0;
  std::shared_ptr<const Trie> constraint = {};
};

}  // namespace sbs
