// What a sampler's trees hold, as the columns of a saved sampler. docs/formats.md describes them.
#pragma once

#include <cstdint>
#include <vector>

namespace sbs {

struct StoredDraws {
  std::vector<std::int64_t> node_starts = {0}, leaf_starts = {0};
  std::vector<std::uint32_t> parents, leaf_nodes;
  std::vector<std::int32_t> tokens;
  std::vector<double> token_log_probs, next_gumbels, next_shares, gumbels, log_probs, masses;
  std::vector<std::uint8_t> closed, endings, changed;

  // Throws unless they are the whole trees of this many inputs.
  void check(std::size_t inputs) const;

  template <class Visit>
  void for_columns(const Visit& visit) {
    visit("node_starts", node_starts);
    visit("parents", parents);
    visit("tokens", tokens);
    visit("token_log_probs", token_log_probs);
    visit("next_gumbels", next_gumbels);
    visit("next_shares", next_shares);
    visit("closed", closed);
    visit("leaf_starts", leaf_starts);
    visit("leaf_nodes", leaf_nodes);
    visit("endings", endings);
    visit("gumbels", gumbels);
    visit("log_probs", log_probs);
    visit("masses", masses);
    visit("changed", changed);
  }
};

}  // namespace sbs
