// A search's options, as Python holds them.
#pragma once

#include "bindings/bindings.hpp"
#include "search/stochastic.hpp"

namespace sbs {

// The options that every search has.
struct Setup {
  Rules rules;
  std::vector<std::uint32_t> max_lengths;  // one for each input
  std::vector<std::int32_t> start_tokens;
  std::size_t threads;

  std::size_t size() const { return max_lengths.size(); }
  Input input(std::size_t i, std::size_t k) const { return {k, max_lengths[i], start_tokens[i]}; }
};

// The options of stochastic search, and what a sampler has drawn under them.
struct Sampling {
  std::shared_ptr<Setup> setup;
  std::vector<std::uint64_t> seeds;
  StochasticBeam::Options options;
  std::vector<DrawnTree> drawn = {};  // empty until a sampler needs them
  std::size_t rounds = 0;
  std::size_t found = 0;  // every tree has this many leaves, or is exhausted

  std::vector<DrawnTree>& trees() {
    if (drawn.size() != seeds.size()) drawn = std::vector<DrawnTree>(seeds.begin(), seeds.end());
    return drawn;
  }

  // One entry for each input: `read(tree, the number of its leaves among the first count)`.
  template <class Read>
  py::list for_trees(std::size_t count, const Read& read) {
    py::list entries;
    for (const DrawnTree& tree : trees()) {
      entries.append(read(tree, std::min(count, tree.leaves().size())));
    }
    return entries;
  }
};

}  // namespace sbs
