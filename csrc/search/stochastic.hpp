// Stochastic beam search (Kool, van Hoof and Welling, 2019, arXiv:1903.06059).
#pragma once

#include "search/group.hpp"

namespace sbs {

// A beam holds the k prefixes and leaves with the highest Gumbels, best first.
class StochasticGroup : public Group {
 public:
  // A dead end is a leaf with a Gumbel like any other, unless the caller keeps its own beam.
  explicit StochasticGroup(const Setting& setting, bool keeps_dead_ends = true)
      : Group(setting), keeps_dead_ends_(keeps_dead_ends) {}

  double nanoseconds_per_row(const Input&, const Logits&) const override;

 protected:
  template <class Source>
  class StochasticMerge;

  Prefix root_of(const Input&) override;
  void merge_beams(const Logits&, ThreadWorkspaces&, Workspace&) override;
  void cut_off_beams() override;

  // Is told of each beam's choices before they are appended.
  virtual void take_note(const Beam&, const Selection&, const Logits&, ThreadWorkspaces&,
                         Workspace&);

 private:
  class FreshMerge;

  const bool keeps_dead_ends_;
};

}  // namespace sbs
