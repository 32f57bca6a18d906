// Averages over the threshold's law, given the set that was drawn. kernels.hpp says of what.
//
// With r the probability left out and x = r exp(-threshold), the density of t = log x is
// proportional to x exp(-x) times each draw's chance, 1 - exp(-x p / r). It is smooth and
// log-concave, so the trapezoid rule converges geometrically, and can stop where it has faded.
#pragma once

#include "simd/loads.hpp"
#include "simd/search/kernels.hpp"
#include "simd/vector_math.hpp"

namespace sbs {
namespace {

class ThresholdAverage {
 public:
  XSIMD_INLINE ThresholdAverage(const DrawnSet& set, double* room) : set_(set), room_(room) {}

  XSIMD_INLINE void run() {
    // The peak is at least 1 / sqrt(count + 1) wide. These leave an error of about 1e-10.
    constexpr double kFaded = -23;
    const double step = 0.85 / __builtin_sqrt(set_.count + 5.0), stride = kLine * step;
    // Towards the left a weight can grow as 1 / x, and so a product of two as 1 / x^2.
    const double growth = set_.values && set_.count > 1 ? 2 : 1;
    for (std::size_t i = 0; i < set_.count; ++i) set_.weights[i] = set_.crossed[i] = 0;
    const double start = (__builtin_floor(set_.likely / step) - 10) * step;
    const Edges middle = add_line(start, step);
    double last = middle.last;
    for (double t = start + stride; last - top_ > kFaded; t += stride)
      last = add_line(t, step).last;
    last = middle.first;
    for (double t = start; last - top_ + growth * (set_.likely - t) > kFaded;) {
      last = add_line(t -= stride, step).first;
    }
    const double unit = set_.left_out / total_;
    for (std::size_t i = 0; i < set_.count; ++i) {
      set_.weights[i] *= unit;
      set_.crossed[i] *= unit * set_.left_out;
    }
  }

 private:
  using T = Batch<double>;
  using Nodes = Line<double>;

  // The log-density at a line's first node and at its last.
  struct Edges {
    double first, last;
  };

  XSIMD_INLINE Edges add_line(double first, double step) {
    static constexpr double kPlaces[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const std::size_t count = set_.count;
    Nodes inverse, log_density, weighted = Nodes::filled(0);
    for (std::size_t p = 0; p < Nodes::kParts; ++p) {
      const T t = first + step * load(kPlaces + p * T::size), x = VectorMath::exp(t);
      T logs(0), product(1);
      for (std::size_t i = 0; i < count; ++i) {
        // A weight is gain * r / x. Gains stay near 1 however small a probability is.
        const T y = xsimd::max(x * set_.ratios[i], T(1e-300)), gain = -y / VectorMath::expm1(-y);
        gain.store_unaligned(room_ + i * kLine + p * T::size);
        if (set_.values) weighted.parts[p] += gain * set_.values[i];
        product *= gain;
        if (i % 16 == 15 || i + 1 == count) {
          logs += VectorMath::log_of_normal(product);
          product = T(1);
        }
      }
      inverse.parts[p] = 1 / x;
      log_density.parts[p] = (count + 1.0) * t - x - logs;
    }
    raise_top(log_density.max());
    const Nodes density = log_density.map([&](T part) { return VectorMath::exp(part - top_); });
    total_ += density.sum();
    for (std::size_t i = 0; i < count; ++i) {
      T own(0), crossed(0);
      for (std::size_t p = 0; p < Nodes::kParts; ++p) {
        const T gain = load(room_ + i * kLine + p * T::size);
        const T term = gain * (density.parts[p] * inverse.parts[p]);
        own += term;
        if (set_.values)
          crossed += term * inverse.parts[p] * (weighted.parts[p] - gain * set_.values[i]);
      }
      set_.weights[i] += xsimd::reduce_add(own);
      if (set_.values) set_.crossed[i] += xsimd::reduce_add(crossed);
    }
    return {log_density.parts[0].first(), log_density.last().first()};
  }

  XSIMD_INLINE void raise_top(double top) {
    if (top <= top_) return;
    if (total_ > 0) {
      const double shrink = __builtin_exp(top_ - top);
      total_ *= shrink;
      for (std::size_t i = 0; i < set_.count; ++i) {
        set_.weights[i] *= shrink;
        set_.crossed[i] *= shrink;
      }
    }
    top_ = top;
  }

  const DrawnSet set_;
  double* const room_;
  double top_ = -kInfinity, total_ = 0;  // the sums are relative to the highest density so far
};

[[gnu::flatten]] void average_over_thresholds(const DrawnSet& set, double* room) {
  ThresholdAverage(set, room).run();
}

}  // namespace
}  // namespace sbs
