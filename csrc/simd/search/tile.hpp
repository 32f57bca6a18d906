// The steps of weighing one tile and picking from it, for one row or for one in each lane.
#pragma once

#include "simd/search/kernels.hpp"
#include "simd/weigher.hpp"

namespace sbs {
namespace {

// Converts the lines of `size` values to Real, with what is excluded or missing from the last line
// set to -inf. Returns each column's maximum.
template <class Real, class Element>
XSIMD_INLINE Line<Real> stage(const Element* from, std::size_t size, std::size_t lines,
                              ExcludedLines excluded, Real* to) {
  auto highest = Line<Real>::filled(kMasked<Real>);
  const auto keep = [&](std::size_t l, Line<Real> line) {
    if (excluded) line.mask_by(excluded + l);
    line.store(to + l * kLine);
    highest.raise_to(line);
  };
  for (std::size_t l = 0; l + 1 < lines; ++l) keep(l, load_line<Real>(from + l * kLine));
  if (const std::size_t last = lines - 1; lines > 0)
    keep(last, load_line<Real>(from + last * kLine, size - last * kLine));
  return highest;
}

// Returns each column's sum. `weights` may be `logits`.
template <class Real>
XSIMD_INLINE Line<Real> weigh_lines(const Real* logits, std::size_t lines,
                                    const Weigher<Real>& weigher, Real* weights) {
  auto columns = Line<Real>::filled(0);
  for (std::size_t l = 0; l < lines; ++l) {
    const auto line = load_line<Real>(logits + l * kLine).map(weigher);
    line.store(weights + l * kLine);
    columns += line;
  }
  return columns;
}

// The running sums of up to sixteen weights. T is a double, or a register with a row in each lane.
// They are doubles so that a light token keeps its chance beside a heavy one.
template <class T>
class RunningSums {
 public:
  template <class Weight>
  XSIMD_INLINE RunningSums(std::size_t count, const Weight& weight) : count_(count) {
    T total(0);
    for (std::size_t i = 0; i < count; ++i) sums_[i] = total += weight(i);
    total_ = total;
  }

  XSIMD_INLINE T total() const { return total_; }

  // A weight's number, in proportion. It is never a weight of 0, as uniform <= 1 - 2^-53.
  XSIMD_INLINE auto pick(T uniform) const {
    const T target = uniform * total_;
    std::conditional_t<std::is_same_v<T, double>, std::size_t, T> passed(0);
    for (std::size_t i = 0; i + 1 < count_; ++i) {
      if constexpr (std::is_same_v<T, double>) {
        passed += target >= sums_[i];
      } else {
        passed = xsimd::incr_if(passed, target >= sums_[i]);
      }
    }
    return passed;
  }

 private:
  T sums_[kLine];
  std::size_t count_;
  T total_;
};

}  // namespace
}  // namespace sbs
