#include "search/ranked_row.hpp"

namespace sbs {

// The whole row is normalised, so that a constraint cannot raise a score.
[[gnu::flatten]] void RankedRow::read(const Shaper& shaper, const Prefix& parent, Scoring scoring,
                                      ShapingScratch& scratch, Tiles& tiles, Workers& workers) {
  const Rules& rules = shaper.rules();
  const bool has_charges = rules.penalties && !scoring.penalizes_logits;
  const bool narrows = scoring.normalize && rules.trie;
  softmax_ = &rules.softmax;
  const auto open = [&](bool sums, bool is_final) {
    if (is_final && has_charges && !set_charged_aside(shaper, parent, scratch)) return kNaN;
    sums ? ranker_.open_summing(*softmax_, tiles, workers) : ranker_.open(tiles, workers);
    return tiles.max_if_valid();
  };
  const auto scan = [&] {
    charged_.clear();
    const double max = open(scoring.normalize, !narrows);
    if (std::isnan(max)) return max;
    normalizer_ = scoring.normalize ? Normalizer::of(tiles) : Normalizer{};
    if (narrows) {
      shaper.narrow(parent, ranker_.row, scratch);
      open(false, true);
    }
    if (has_charges) score_charged();
    return max;
  };
  const Recipe recipe{scoring.normalize, scoring.penalizes_logits, false};
  fault = shaper.shape(parent, recipe, ranker_.row, scratch, scan);
}

// Takes the children that have a charge out of the row. Returns false if one is NaN or +inf.
[[gnu::noinline]] bool RankedRow::set_charged_aside(const Shaper& shaper, const Prefix& parent,
                                                    ShapingScratch& scratch) {
  ShapedRow& row = ranker_.row;
  const Values values = row.values;
  for (const Charge& charge : shaper.charges(parent, scratch).all()) {
    const std::uint32_t index = shaper.index_of(parent.state, charge.token);
    if (index >= values.size || row.taken.has(index)) continue;
    const double logit = values[index];
    if (!(logit < kInfinity)) return false;
    row.taken.add(index, values.size);
    if (logit >= row.floor) charged_.push_back({logit, index, &charge});
  }
  return true;
}

void RankedRow::score_charged() {
  for (Child& child : charged_) {
    child.log_prob = child.charge->apply(normalizer_.log_prob(child.log_prob, *softmax_));
  }
  put_best_charged_last();
}

// Few are ever taken, so sorting them would not pay.
void RankedRow::put_best_charged_last() {
  if (charged_.empty()) return;
  const auto is_worse = [](const Child& a, const Child& b) {
    return a.log_prob == b.log_prob ? a.index > b.index : a.log_prob < b.log_prob;
  };
  std::swap(*std::ranges::max_element(charged_, is_worse), charged_.back());
}

std::uint32_t RankedRow::take_either() {
  const Child best = charged_.back();
  const double other = best_uncharged();
  if (other > best.log_prob || (other == best.log_prob && ranker_.find() < best.index)) {
    return ranker_.take();
  }
  charged_.pop_back();
  put_best_charged_last();
  return best.index;
}

}  // namespace sbs
