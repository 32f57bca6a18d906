// Sampling without replacement inside a running program (Shi, Bieber and Sutton, 2020,
// arXiv:2002.09067). Each run walks down from the root, by the probability that is still undrawn.
#pragma once

#include <unordered_map>

#include "rows/row_sampler.hpp"
#include "tree/history.hpp"

namespace sbs {

class Randomizer {
 public:
  // A point at which a run has stood.
  struct Fork {
    double logit;         // as its parent was given it
    double log_total;     // of the probabilities that it was given
    std::uint64_t first;  // of its children's entries in `log_left`
    std::uint32_t size;   // 0 until it has been given probabilities
    NodeId parent;
    std::uint32_t index;  // among its parent's children
  };

  // Everything that it knows, as plain data.
  struct State {
    std::uint64_t seed = 0, choices = 0, sequences = 0;
    double log_share = 0;  // of the root, that is still undrawn
    double drawn = 0;
    NodeId current = 0;
    Column<Fork> forks = {};
    Column<double> log_left = {};  // each child's logit, plus the logarithm of its undrawn share
  };

  explicit Randomizer(State);

  const State& state() const { return state_; }
  bool is_exhausted() const { return state_.log_share == -kInfinity; }
  bool needs_probabilities() const {
    return !is_exhausted() && state_.forks[state_.current].size == 0;
  }

  // For a point that needs them. They need not sum to 1. Throws if they are not probabilities.
  void set_probabilities(std::span<const double>);

  // These need a tree that is not exhausted, and the first a point that has probabilities.
  std::uint32_t choose();
  // Returns the logarithm of the probability that it uses up.
  double complete();

 private:
  static std::uint64_t key_of(NodeId parent, std::uint32_t index) {
    return std::uint64_t{parent} << 32 | index;
  }

  Values row_of(const Fork& fork) const {
    return {state_.log_left.begin() + fork.first, fork.size, DType::float64};
  }

  double log_sum_of(Values);

  State state_;
  std::unordered_map<std::uint64_t, NodeId> children_;
  RowSampler sampler_;
  SamplingScratch scratch_;
  Tiles tiles_;
  Workers workers_{1};
};

}  // namespace sbs
