// The rounds of a sampler, and all that they have drawn.
#pragma once

#include "batch/search.hpp"
#include "tree/drawn_tree.hpp"

namespace sbs {

class Rounds {
 public:
  using Counts = PerInput<std::uint64_t>;  // of draws

  explicit Rounds(Inputs);
  Rounds(Inputs, const StoredDraws&);

  // The search that brings each input up to `largest` draws nearer to `wanted`, or null if none
  // can use more. It takes the place of any round that was not absorbed.
  std::shared_ptr<Search> start_round(const Counts& wanted, std::uint32_t largest);

  // Keeps what the round has found, once it is done. If this throws, some inputs may have kept
  // theirs, and the next round makes up the others'.
  void absorb_round();

  std::span<const DrawnTree> trees() const { return trees_; }

  // Each input's draws from `begin` to `end`, or those that there are.
  std::vector<Outcome> outcomes(const Counts& begin, const Counts& end) const;

  // The same for listed draws, which `room` is to hold. The thresholds are those after `end`.
  using Lists = std::vector<std::vector<std::size_t>>;
  std::vector<Outcome> outcomes(const Lists& draws, const Counts& end,
                                std::vector<Leaf>& room) const;

  bool has_more_than(const Counts&) const;

 private:
  const Inputs inputs_;
  std::vector<DrawnTree> trees_;
  std::shared_ptr<Search> round_;
};

}  // namespace sbs
