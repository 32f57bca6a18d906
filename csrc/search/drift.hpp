// Tells a model that has changed between a sampler's rounds from one that only rounds differently.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace sbs {

// How far one round's replayed log-probabilities lie from those that earlier rounds stored.
class Drift {
 public:
  // A cold temperature magnifies the rounding of the logits.
  void add(double stored, double replayed, double temperature) {
    const double gap = stored == replayed ? 0 : (stored - replayed) * std::min(temperature, 1.0);
    largest_ = std::max(largest_, std::abs(gap));
    sum_of_squares_ += gap * gap;
    ++count_;
  }

  // One gap may be large, as long as most are not.
  bool exceeds_rounding() const {
    return largest_ > kLargestGap || sum_of_squares_ > kUsualGap * kUsualGap * count_ + kSlack;
  }

 private:
  static constexpr double kLargestGap = 3, kUsualGap = 0.4, kSlack = 2;

  double largest_ = 0, sum_of_squares_ = 0;
  std::size_t count_ = 0;
};

}  // namespace sbs
