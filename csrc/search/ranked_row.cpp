#include "search/ranked_row.hpp"

namespace sbs {

// The whole row is normalised, so that a constraint cannot raise a score.
[[gnu::flatten]] void RankedRow::read(const Shaper& shaper, const Prefix& parent, Scoring scoring,
                                      ShapingScratch& scratch, Tiles& tiles, Workers& workers) {
  const Rules& rules = shaper.rules();
  const bool has_penalties = rules.penalties && !scoring.penalizes_logits;
  const bool narrows = scoring.normalize && rules.trie;
  softmax_ = &rules.softmax;
  const auto open = [&](bool sums, bool is_final) {
    if (is_final && has_penalties && !set_penalized_aside(shaper, parent, scratch)) return kNaN;
    sums ? ranker_.open_summing(*softmax_, tiles, workers) : ranker_.open(tiles, workers);
    return tiles.max_if_valid();
  };
  const auto scan = [&] {
    penalized_.clear();
    const double max = open(scoring.normalize, !narrows);
    if (std::isnan(max)) return max;
    normalizer_ = scoring.normalize ? Normalizer::of(tiles) : Normalizer{};
    if (narrows) {
      shaper.narrow(parent, ranker_.row, scratch);
      open(false, true);
    }
    if (has_penalties) score_penalized();
    return max;
  };
  const ShapeFlags flags{scoring.normalize, scoring.penalizes_logits, false};
  fault = shaper.shape(parent, flags, ranker_.row, scratch, scan);
}

// Takes the children that have a penalty out of the row. Returns false if one is NaN or +inf.
[[gnu::noinline]] bool RankedRow::set_penalized_aside(const Shaper& shaper, const Prefix& parent,
                                                      ShapingScratch& scratch) {
  ShapedRow& row = ranker_.row;
  const Values values = row.values;
  for (const TokenPenalty& penalty : shaper.token_penalties(parent, scratch).all()) {
    const std::uint32_t index = shaper.index_of(parent.state, penalty.token);
    if (index >= values.size || row.excluded.has(index)) continue;
    const double logit = values[index];
    if (!(logit < kInfinity)) return false;
    row.excluded.add(index, values.size);
    if (logit >= row.floor) penalized_.push_back({logit, index, &penalty});
  }
  return true;
}

void RankedRow::score_penalized() {
  for (Child& child : penalized_) {
    child.log_prob = child.penalty->apply(normalizer_.log_prob(child.log_prob, *softmax_));
  }
  put_best_penalized_last();
}

// Few are ever taken, so sorting them would not pay.
void RankedRow::put_best_penalized_last() {
  if (penalized_.empty()) return;
  const auto is_worse = [](const Child& a, const Child& b) {
    return a.log_prob == b.log_prob ? a.index > b.index : a.log_prob < b.log_prob;
  };
  std::swap(*std::ranges::max_element(penalized_, is_worse), penalized_.back());
}

std::uint32_t RankedRow::take_either() {
  const Child best = penalized_.back();
  const double other = best_unpenalized();
  if (other > best.log_prob || (other == best.log_prob && ranker_.find() < best.index)) {
    return ranker_.take();
  }
  penalized_.pop_back();
  put_best_penalized_last();
  return best.index;
}

}  // namespace sbs
