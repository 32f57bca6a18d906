#pragma once

#include "simd/values.hpp"

namespace sbs {

// Turns logits into weights: exp((logit - max) / temperature), or 0 below the floor.
struct Softmax {
  double floor = std::numeric_limits<double>::lowest();
  double temperature = 1;
  double inverse_temperature = 1;

  Softmax with_floor(double lowest) const { return {lowest, temperature, inverse_temperature}; }

  // Whether floats can hold the temperature and its inverse.
  [[gnu::always_inline]] bool is_moderate() const {
    return temperature > 1e-30 && temperature < 1e30;
  }
};

// T is a number or a vector.
template <class T>
[[gnu::always_inline]] inline T log_softmax(T logit, T max, T inverse_temperature, T log_total) {
  return (logit - max) * inverse_temperature - log_total;
}

}  // namespace sbs
