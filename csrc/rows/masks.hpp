// Which of a row's logits are masks rather than scores.
#pragma once

#include <array>

#include "rows/tiles.hpp"

namespace sbs {

class Masks {
 public:
  struct Classification {
    double floor;                 // the lowest logit that is a score
    const char* fault = nullptr;  // set if the row could be read either way
  };

  // Only -inf is a mask.
  Masks() { floors_.fill(std::numeric_limits<double>::lowest()); }

  // Logits at or below the bound, once that is rounded to their dtype.
  static Masks below(double bound);

  // The usual stand-ins for -inf. Between -1e8 and -6e4 it depends on the row's maximum.
  static Masks usual(double temperature);

  // The floor of a row, unless it `needs_classifying`. A scan can thus start before the maximum is
  // known, and is seldom done again.
  double floor(DType dtype) const { return floors_[static_cast<std::size_t>(dtype)]; }

  // `max` may be below the row's maximum, as when some of its tokens are banned.
  bool needs_classifying(double max, DType dtype) const {
    return max < classified_below_ && dtype != DType::float16;
  }

  // No row with this maximum or more needs it.
  double classified_below() const { return classified_below_; }

  // A logit at or above this is a score, and its row needs no classifying.
  double lowest_sure_score(DType dtype) const {
    return std::max(floor(dtype), dtype == DType::float16 ? -kInfinity : classified_below_);
  }

  // Whether classifying a row with exactly this maximum would leave its floor as it is.
  bool is_settled(double max, DType) const;

  // The row may be a wider copy of logits of the given dtype. `scratch` is overwritten.
  Classification classify(Values row, DType, Tiles& scratch, Workers&) const;

 private:
  std::array<double, 4> floors_;  // by dtype
  double classified_below_ = -kInfinity;
  double reach_ = 0;  // a logit further below the maximum has a probability that underflows
};

}  // namespace sbs
