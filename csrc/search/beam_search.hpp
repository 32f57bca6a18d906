// Beam search and greedy search.
#pragma once

#include "search/group.hpp"
#include "search/ranked_row.hpp"

namespace sbs {

// A beam holds the k likeliest live prefixes, then the k best candidates that have ended.
class BeamSearchGroup final : public Group {
 public:
  // When a search that has k candidates ends.
  enum class Stopping {
    at_once,       // with k = 1 this is greedy search
    when_behind,   // the best live prefix, scored at its present length, would not be among them
    when_hopeless  // nor at any length
  };

  struct Options {
    double length_penalty = 1;
    RankedRow::Scoring scoring = {};
    Stopping stopping = Stopping::when_behind;

    // Whether no child can be likelier than its parent.
    bool is_bounded(const Rules& rules) const {
      return scoring.normalize &&
             (scoring.penalizes_logits || !rules.penalties || !rules.penalties->may_boost);
    }
  };

  BeamSearchGroup(const Setting& setting, const Options& options)
      : Group(setting), options_(options) {}

 private:
  class BeamUpdate;
  class BeamSearchMerge;

  // What a length divides a log-probability by, now and after the next token.
  struct Divisors {
    double of_parents, of_children;
  };

  void merge_beams(const Logits&, ThreadWorkspaces&, Workspace&) override;
  void cut_off_beams() override;

  double divisor_at(std::uint32_t length) const;
  std::uint32_t first_candidate(const Beam&) const;
  void add_finished(const Prefix& candidate, Status, double divisor);
  // The best k of the beam's candidates and the newly finished ones, which it uses up.
  std::span<const Leaf> rank_candidates(const Beam&, std::uint32_t first_candidate);

  const Options options_;
  std::vector<Leaf> newly_finished_, ranked_;
};

}  // namespace sbs
