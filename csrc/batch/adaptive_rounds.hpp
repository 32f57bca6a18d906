// The rounds of an adaptive sampler, and what it has learnt from them.
#pragma once

#include "batch/search.hpp"
#include "search/adaptive.hpp"

namespace sbs {

class AdaptiveRounds {
 public:
  using Tokens = AdaptiveGroup::Tokens;

  explicit AdaptiveRounds(std::size_t inputs) : trees_(inputs), rounds_(inputs), forced_(inputs) {}

  std::size_t size() const { return trees_.size(); }

  // A search for each input's k, or for nothing where its prefix has run out. It takes the place of
  // any round that was not absorbed. Throws if a prefix does not fit the inputs.
  std::shared_ptr<Search> start_round(const Inputs&, std::vector<Tokens> prefixes);

  // Marks what the round has found as drawn, if that is still to do. It can be tried again.
  void absorb_round();

  // Adds each sequence's advantage to its prefixes, or throws and changes nothing. Input i has the
  // sequences from starts[i] on, and sequence j the tokens from token_starts[j] on.
  void reinforce(std::span<const std::int64_t> starts, std::span<const std::int64_t> token_starts,
                 const std::int32_t* tokens, const double* advantages);

  bool is_exhausted() const;

 private:
  std::vector<AdaptiveTree> trees_;
  std::vector<std::uint64_t> rounds_;  // that each input has drawn in
  std::vector<Tokens> forced_;
  std::shared_ptr<Search> round_;
};

}  // namespace sbs
