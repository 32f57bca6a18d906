// A round of a sampler: stochastic beam search over what earlier rounds have left.
#pragma once

#include "search/drift.hpp"
#include "search/siblings.hpp"
#include "search/stochastic.hpp"

namespace sbs {

class ResumedGroup final : public StochasticGroup {
 public:
  // `earlier` has a tree for each input of the batch, and must outlive the group's steps.
  ResumedGroup(const Setting& setting, std::span<DrawnTree> earlier)
      : StochasticGroup(setting), earlier_(earlier.subspan(setting.first_input)) {}

  // Adds each input's leaves to its tree, once all have ended.
  void hand_over() const;

 private:
  class ResumedMerge;

  Prefix root_of(const Input&) override;
  void merge_beams(const Logits&, ThreadWorkspaces&, Workspace&) override;
  // Returns whether any beam is fresh.
  bool find_fresh_beams(Siblings&) const;

  const std::span<DrawnTree> earlier_;
  Column<DrawnTree::Trace> traces_;  // one for each node of the history
  std::vector<Drift> drifts_;        // by input
};

}  // namespace sbs
