// The options that decide what a row's children are.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "constraints/penalties.hpp"
#include "constraints/trie_view.hpp"
#include "rows/masks.hpp"
#include "rows/truncation.hpp"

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
      : owner_(std::make_shared<std::vector<std::uint32_t>>(std::move(tokens))), all_(*owner_) {
    if (!all_.empty()) lowest_ = all_.front(), highest_ = all_.back();
  }

  std::span<const std::uint32_t> all() const { return all_; }
  bool contains(std::uint32_t token) const {
    // A search's branches would be mispredicted, and there are seldom more than two.
    return all_.size() <= 2 ? (token == lowest_) | (token == highest_)
                            : std::ranges::binary_search(all_, token);
  }

 private:
  std::shared_ptr<const std::vector<std::uint32_t>> owner_;
  std::span<const std::uint32_t> all_;
  std::uint32_t lowest_ = 0xffffffff, highest_ = 0xffffffff;
};

struct Rules {
  Softmax softmax;
  Masks masks = {};
  Truncation truncation = {};
  EndTokens end_tokens = {};
  std::uint32_t min_length = 0;
  std::shared_ptr<const TrieView> trie = {};
  std::uint32_t grammar_size = 0;  // of its vocabulary, if there is a grammar
  bool conditioned = false;        // on the trie or the grammar
  std::shared_ptr<const Penalties> penalties = {};
  std::size_t input = 0;                                // whose prompt the penalties see
  std::shared_ptr<const TrieView> stop_sequences = {};  // backwards
  bool has_stop_function = false;

  bool shapes_rows() const { return trie || grammar_size > 0 || penalties; }
  // Whether the row that is searched holds only a trie's tokens.
  bool gathers() const { return trie && !conditioned; }
  bool has_stops() const { return stop_sequences || has_stop_function; }

  // With the floor of the masks. Kernels tell by its address that rows share it.
  const Softmax& softmax_for(DType dtype) const { return floored[static_cast<std::size_t>(dtype)]; }

  std::array<Softmax, 4> floored = {with_masks(DType::float16), with_masks(DType::bfloat16),
                                    with_masks(DType::float32), with_masks(DType::float64)};

 private:
  Softmax with_masks(DType dtype) const { return softmax.with_floor(masks.floor(dtype)); }
};

}  // namespace sbs
