// The step of beam search over short rows: find about enough of the likeliest children, and sort
// those once. A wide beam looks for a cutoff that they reach, and small ones go sixteen at a time.
//
// Both work in floats. That decides only which children are scored in doubles, and so changes no
// result.
#pragma once

#include <optional>

#include "rows/top_k.hpp"
#include "search/group.hpp"

namespace sbs {

// A beam's likeliest children, in the order of a merge.
struct Shortlist {
  std::span<const Choice> children;
  bool is_complete;
};

class ShortRowSelector {
 public:
  static bool suits(const Logits& logits) {
    return !logits.ragged && logits.first.size > 0 && logits.first.size <= kTile;
  }

  void scan(const Group&, const Logits&, bool normalize);

  // Enough children for most steps, and twice as many at each new try; ask for the beams in order.
  // Nothing if the beam is left to a merge: for a constraint, a row that is bad or has unclear
  // masks, or far too many children at the cutoff. The list lasts until the next call.
  std::optional<Shortlist> shortlist(std::size_t beam, int tries, TopK&);

 private:
  struct BeamState {
    std::uint32_t begin, end;  // of its rows; none if it is left to a merge
    std::uint32_t usual;       // how many children it wants
    const Softmax* softmax;
    double classified_below;
    double top, rounding;  // its best child's score, and how far doubles' rounding can move any
  };

  void measure(BeamState&);
  ScoredRows rows_of(const BeamState&) const;
  Choice child_at(std::size_t row, std::uint32_t index, const BeamState&) const;
  bool comes_before(const Choice&, const Choice&) const;

  void fill_lane_top_k(std::size_t first_beam);
  Shortlist read_lane(const BeamState&, std::size_t lane);

  std::optional<Shortlist> filter(const BeamState&, std::size_t least, TopK&);
  float find_cutoff(const ScoredRows&, std::size_t least);

  // Of the current step:
  const Prefixes* parents_;
  const Logits* logits_;
  bool normalize_;
  std::span<BeamState> states_;  // by beam

  Buffer<BeamState> state_memory_;
  Buffer<ShortRow> rows_;
  Buffer<std::uint32_t> places_;
  Buffer<double> max_, log_total_;
  Buffer<float> gaps_, offsets_;

  LaneTopK lane_top_k_;
  std::size_t lanes_begin_, lanes_end_;  // the beams in its lanes

  // Of one beam:
  Buffer<std::uint32_t> hit_rows_, found_;
  Buffer<Ranked> keys_;
  Buffer<Choice> unsorted_, sorted_;
  float last_cutoff_ = -2;  // where the next search for one starts
};

}  // namespace sbs
