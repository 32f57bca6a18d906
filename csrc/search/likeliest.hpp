// Beam search and greedy search.
#pragma once

#include "search/group.hpp"

namespace sbs {

// Holds the k likeliest live prefixes, and beside them the k best candidates that have ended.
class LikeliestBeam final : public Beam {
 public:
  // When a search that has k candidates ends.
  enum class Stopping {
    at_once,       // with k = 1 this is greedy search
    when_behind,   // the best live prefix, scored at its present length, would not be among them
    when_hopeless  // nor at any length
  };

  struct Options {
    double length_penalty = 1;
    bool normalize = true;
    Stopping stopping = Stopping::when_behind;
  };

  LikeliestBeam(const Rules&, const Input&, const Options&);

  void commit() noexcept override;
  std::span<const Prefix> leaves() const override { return candidates_; }

 private:
  class Step;

  void merge(const Logits&, Team&, Workspace&) override;
  void end_live_prefixes() override;

  double penalty_at(std::uint32_t length) const;
  void nominate(Prefix candidate, Status, double penalty);
  // The best k of the old candidates and the new.
  const std::vector<Prefix>& rank_candidates();

  Options options_;
  std::vector<Prefix> candidates_, next_candidates_;  // best first; the next is empty if the same
  std::vector<Prefix> new_candidates_;
};

}  // namespace sbs
