// Finds where top_k and top_p cut short rows, by bisection with a row in each lane.
#pragma once

#include "simd/search/weighed_rows.hpp"

namespace sbs {
namespace {

// The logits of as many rows as a register has lanes, token by token.
template <class Real>
class RowsAcross {
 public:
  using T = Batch<Real>;

  // The rows have `lines` lines, and lie end to end.
  XSIMD_INLINE RowsAcross(const Real* rows, std::size_t lines, std::size_t longest)
      : size_((longest + kChains - 1) / kChains * kChains) {
    for (std::size_t first = 0; first < size_; first += T::size) {
      T square[T::size];
#pragma GCC unroll 16
      for (std::size_t r = 0; r < T::size; ++r) square[r] = load(rows + r * lines * kLine + first);
      transpose_square(square);
#pragma GCC unroll 16
      for (std::size_t i = 0; i < T::size; ++i) logits_[first + i] = square[i];
    }
  }

  // The k-th highest logit at or above the floor, or the lowest of fewer.
  XSIMD_INLINE T kth_highest(T k, T floor, T max) const {
    const auto one = [](std::size_t) { return T(1); };
    return highest_reaching(xsimd::min(k, mass_from(floor, one)), floor, max, one);
  }

  // The highest logit such that those at or above it hold a share of the weight.
  XSIMD_INLINE T nucleus_floor(T share, const Weigher<Real>& weigher, T max) const {
    T weights[kTile];
    for (std::size_t i = 0; i < size_; ++i) weights[i] = weigher(logits_[i]);
    const auto weight = [&](std::size_t i) { return weights[i]; };
    return highest_reaching(share * mass_from(weigher.cut(), weight), weigher.cut(), max, weight);
  }

 private:
  static constexpr std::size_t kChains = 4;  // of additions, which would otherwise wait

  // `step(so far, token)` folds a chain, and `join` folds the chains.
  template <class Step, class Join>
  XSIMD_INLINE T fold(Real start, const Step& step, const Join& join) const {
    T chains[kChains] = {start, start, start, start};
    for (std::size_t i = 0; i < size_; i += kChains) {
      for (std::size_t c = 0; c < kChains; ++c) chains[c] = step(chains[c], i + c);
    }
    return join(join(chains[0], chains[1]), join(chains[2], chains[3]));
  }

  template <class Weight>
  XSIMD_INLINE T mass_from(T pivot, const Weight& weight) const {
    return fold(
        0, [&](T sum, std::size_t i) { return add_where(logits_[i] >= pivot, weight(i), sum); },
        [](T a, T b) { return a + b; });
  }

  XSIMD_INLINE T highest_below(T bound) const {
    const auto step = [&](T highest, std::size_t i) {
      return xsimd::select(logits_[i] < bound, xsimd::max(highest, logits_[i]), highest);
    };
    return fold(kMasked<Real>, step, [](T a, T b) { return xsimd::max(a, b); });
  }

  XSIMD_INLINE T lowest_from(T bound) const {
    const auto step = [&](T lowest, std::size_t i) {
      return xsimd::select(logits_[i] >= bound, xsimd::min(lowest, logits_[i]), lowest);
    };
    return fold(-kMasked<Real>, step, [](T a, T b) { return xsimd::min(a, b); });
  }

  // The highest logit from which the weights add up to `needed`, as they do from the floor.
  // Bisection narrows the range, and trying the highest logit in it settles ties and any spread.
  template <class Weight>
  XSIMD_INLINE T highest_reaching(T needed, T floor, T max, const Weight& weight) const {
    T low = lowest_from(floor), high = -kMasked<Real>, top = max;
    const auto falls_short = [&](T pivot) {
      const auto is_short = mass_from(pivot, weight) < needed;  // never for NaN
      low = xsimd::select(is_short, low, pivot);
      high = xsimd::select(is_short, pivot, high);
      top = xsimd::min(top, high);
      return xsimd::any(is_short);
    };
    int halvings = 33 - __builtin_clz(static_cast<unsigned>(size_));
    for (std::size_t tried = 0; tried <= size_; ++tried, halvings = 2) {
      for (int i = 0; i < halvings; ++i) falls_short(low * Real{0.5} + top * Real{0.5});
      if (!falls_short(top = highest_below(high))) break;
    }
    return top;
  }

  T logits_[kTile];
  std::size_t size_;
};

// Cuts as many rows of a run as a register has lanes, from `first` on.
template <class Real, class Element>
XSIMD_INLINE void cut_lanes(const Run& run, std::size_t first, Cut* cuts) {
  using T = Batch<Real>;
  constexpr double kRounding = kRoundingOfSums<Real>;
  const ShortRow* rows = run.rows + first;
  const std::size_t count = lesser(T::size, run.count - first), stride = run.lines * kLine;
  alignas(64) Real staged[T::size * kTile];
  Real maxima[T::size] = {}, k[T::size] = {}, share[T::size] = {}, floors[T::size] = {};
  Real temperature[T::size] = {}, inverse[T::size] = {};
  for (std::size_t r = 0; r < count; ++r) {
    const Softmax& softmax = *rows[r].softmax;
    maxima[r] = stage_row<Real, Element>(rows[r], run.lines, staged + r * stride).max();
    k[r] = static_cast<Real>(cuts[r].top_k < rows[r].logits.size ? cuts[r].top_k : 0);
    // The least share is one that no weight rounds away.
    const double top_p = cuts[r].top_p > kRounding ? cuts[r].top_p : kRounding;
    share[r] = static_cast<Real>(top_p < 1 ? top_p * (1 - kRounding) : 0);
    floors[r] = round_up<Real>(softmax.floor);
    temperature[r] = static_cast<Real>(softmax.temperature);
    inverse[r] = static_cast<Real>(softmax.inverse_temperature);
  }
  for (std::size_t i = count * stride; i < T::size * stride; i += kLine)
    Line<Real>::filled(0).store(staged + i);
  const RowsAcross<Real> across(staged, run.lines, run.longest);
  const T max = load(maxima);
  T floor = load(floors);
  const auto raise = [&](T asked, T cut) {
    floor = xsimd::select((asked > 0) & (cut > floor), cut, floor);
  };
  if (xsimd::any(load(k) > 0)) raise(load(k), across.kth_highest(load(k), floor, max));
  if (xsimd::any(load(share) > 0)) {
    const Weigher<Real> weigher(floor, load(temperature), load(inverse), max);
    raise(load(share), across.nucleus_floor(load(share), weigher, max));
  }
  floor.store_unaligned(floors);
  for (std::size_t r = 0; r < count; ++r) {
    cuts[r].floor = floors[r];
    cuts[r].max = maxima[r];
  }
}

void cut(const ShortRow* rows, std::size_t count, Cut* cuts) {
  for_runs(rows, count, [&]<class Element, class Real>(const Run& run, Element, Real) {
    for (std::size_t first = 0; first < run.count; first += kLanes<Real>) {
      cut_lanes<Real, Element>(run, first, cuts + run.begin + first);
    }
  });
}

}  // namespace
}  // namespace sbs
