// Stochastic beam search (Kool, van Hoof and Welling, 2019, arXiv:1903.06059).
#pragma once

#include "search/waves.hpp"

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
  void merge_beams(const Logits&, Team&, Workspace&) override;
  void cut_off_beams() override;

 private:
  class FreshMerge;

  // Appends and closes the next beam, unless it takes a merge to order it.
  bool keep_drawn(const Beam&, const Waves&, const Waves::Drawn&, const Logits&, Workers&);

  void keep_child(const Prefix& parent, const Edge& edge, double log_prob, double gumbel,
                  const Input& input) {
    Prefix child = child_of(parent, edge, log_prob, input);
    child.score = gumbel;
    child.noise = parent.noise.of_child(edge.token);
    record(child, static_cast<std::int32_t>(edge.token), log_prob);
    next_.push_back(child);
  }

  void keep_as_leaf(Prefix prefix, Status status) {
    prefix.status = status;
    next_.push_back(prefix);
  }

  const bool keeps_dead_ends_;
};

}  // namespace sbs
