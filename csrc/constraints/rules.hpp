// The options that all inputs of a search share.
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

struct Rules {
  Softmax softmax;
  Masks masks = {};
  std::vector<std::uint32_t> end_tokens = {};  // distinct and sorted
  std::uint32_t min_length = 0;
  std::shared_ptr<const Trie> constraint = {};
  bool record_scores = false;

  bool is_end(std::uint32_t token) const {
    return std::binary_search(end_tokens.begin(), end_tokens.end(), token);
  }
};

}  // namespace sbs
