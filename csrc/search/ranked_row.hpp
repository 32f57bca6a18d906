// One parent's children in beam or greedy search, likeliest first.
#pragma once

#include "constraints/shaper.hpp"
#include "rows/row_ranker.hpp"

namespace sbs {

class RankedRow {
 public:
  struct Scoring {
    bool normalize = true;
    bool penalizes_logits = false;  // as greedy search does; else the log-probabilities
  };

  const char* fault = nullptr;  // what is wrong with the row, if anything

  void read(const Shaper&, const Prefix& parent, Scoring, ShapingScratch&, Tiles&, Workers&);

  // Of the best child that is left, or -inf.
  double best_log_prob() const {
    return penalized_.empty() ? best_unpenalized()
                              : std::max(best_unpenalized(), penalized_.back().log_prob);
  }

  // Takes that child's index.
  std::uint32_t take() { return penalized_.empty() ? ranker_.take() : take_either(); }

 private:
  struct Child {
    double log_prob;
    std::uint32_t index;
    const TokenPenalty* penalty;
  };

  double best_unpenalized() const {
    const double logit = ranker_.best();
    return logit >= ranker_.row.floor ? normalizer_.log_prob(logit, *softmax_) : -kInfinity;
  }

  bool set_penalized_aside(const Shaper&, const Prefix&, ShapingScratch&);
  void score_penalized();
  void put_best_penalized_last();
  std::uint32_t take_either();

  RowRanker ranker_;
  Normalizer normalizer_;
  const Softmax* softmax_ = nullptr;
  std::vector<Child> penalized_;  // a penalty on a log-probability upsets the order of the logits
};

}  // namespace sbs
