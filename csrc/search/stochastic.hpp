// Stochastic beam search (Kool, van Hoof and Welling, 2019, arXiv:1903.06059).
#pragma once

#include "search/group.hpp"
#include "tree/drawn_tree.hpp"

namespace sbs {

// Holds the k prefixes and leaves with the highest Gumbels.
class StochasticBeam final : public Beam {
 public:
  struct Options {
    Truncation truncation = {};
    // A dead end is a leaf with a Gumbel like any other, unless the caller keeps its own beam.
    bool keep_dead_ends = true;
  };

  // With `earlier`, the search passes over the leaves in that tree, which must outlive it.
  StochasticBeam(const Rules&, const Input&, const Options&, std::uint64_t seed,
                 const DrawnTree* earlier = nullptr);

  void commit() noexcept override;
  double nanoseconds_per_row(const Logits&) const override;
  std::span<const Prefix> leaves() const override { return prefixes_; }

  // The best Gumbel ever left out.
  double threshold() const { return threshold_; }

  // For each node of the history, if there is an earlier tree.
  std::span<const DrawnTree::Trace> traces() const { return traces_; }

 private:
  class Step;

  void merge(const Logits&, Team&, Workspace&) override;
  void end_live_prefixes() override;

  Options options_;
  const DrawnTree* earlier_;
  double threshold_ = -kInfinity, next_threshold_ = -kInfinity;
  std::vector<DrawnTree::Trace> traces_;
};

}  // namespace sbs
