// The exponential that turns logits into weights.
#pragma once

#include "simd/loads.hpp"

namespace sbs {
namespace {

// 2^t is split into 2^coarse, whose lowest kTableBits come from a table, and 2^fine. kTerms is a
// minimax polynomial for (2^fine - 1) / fine, highest power first. Leaving the 1 out of the fit
// makes the weight of the maximum exactly 1. The table is as large as one shuffle can read.
template <class Real>
struct Exp2;

template <>
struct Exp2<float> {
#if defined(SBS_ISA_avx512)
  static constexpr int kTableBits = 5;
  static constexpr float kTerms[] = {0.24022704f, 0.6931573f};  // relative error 5.3e-8
#elif defined(SBS_ISA_avx2)
  static constexpr int kTableBits = 3;
  static constexpr float kTerms[] = {0.05549622f, 0.24025764f, 0.69314724f};  // 2.5e-8
#else
  static constexpr int kTableBits = 0;
  static constexpr float kTerms[] = {0.0013264788f, 0.009671513f, 0.055507336f, 0.24022242f,
                                     0.693147f};  // 9.2e-8
#endif
  using Bits = std::uint32_t;
};

template <>
struct Exp2<double> {
  static constexpr int kTableBits = 0;
  static constexpr double kTerms[] = {
      4.4345198851029365e-10, 7.073769666900935e-09,  1.0178201133253291e-07, 1.321543536097045e-06,
      1.525273348959602e-05,  0.00015403530456958734, 0.001333355814677828,   0.009618129107594232,
      0.055504108664820064,   0.2402265069591013,     0.6931471805599453};  // 3.4e-18
  using Bits = std::uint64_t;
};

// Maps logits to exp((logit - max) / temperature). NaN stays NaN, and +inf becomes NaN.
template <class Real>
class Weigher {
 public:
  // e^-43 is lost in a double's sum. Rounding the cut can double the reach, which still leaves
  // every weight a normal float.
  static constexpr double kReach = 43;

  // Logits `reach` nats below the maximum weigh nothing.
  XSIMD_INLINE Weigher(const Softmax& softmax, Real max, double reach = kReach)
      : floor_(round_up<Real>(softmax.floor)),
        reach_(static_cast<Real>(reach * softmax.temperature)),
        scale_(static_cast<Real>(softmax.inverse_temperature * kLog2E)) {
    set_max(max);
  }

  // For a row in each lane.
  XSIMD_INLINE Weigher(Batch<Real> floor, Batch<Real> temperature, Batch<Real> inverse_temperature,
                       Batch<Real> max)
      : floor_(floor),
        reach_(temperature * Real{kReach}),
        scale_(inverse_temperature * static_cast<Real>(kLog2E)) {
    set_max(max);
  }

  XSIMD_INLINE Batch<Real> floor() const { return floor_; }

  // The lowest logit that has a weight.
  XSIMD_INLINE Batch<Real> cut() const { return cut_; }

  XSIMD_INLINE void set_max(Batch<Real> max) {
    max_ = max;
    cut_ = xsimd::max(floor_, max - reach_);
  }

  XSIMD_INLINE bool masks_everything() const { return max_.first() < floor_.first(); }

  XSIMD_INLINE Batch<Real> operator()(Batch<Real> logits) const {
    const auto [coarse, fine] = factors(logits);
    return zero_unless(not_below(logits, cut_), coarse * fine);
  }

  XSIMD_INLINE void add_weights(const Line<Real>& logits, Line<Real>& sums) const {
    for (std::size_t p = 0; p < sums.kParts; ++p) {
      const auto [coarse, fine] = factors(logits.parts[p]);
      sums.parts[p] = fma_where(not_below(logits.parts[p], cut_), coarse, fine, sums.parts[p]);
    }
  }

 private:
  static constexpr double kLog2E = 1.4426950408889634;
  using Bits = typename Exp2<Real>::Bits;
  static constexpr int kTableSize = 1 << Exp2<Real>::kTableBits;
  static constexpr int kShift = std::numeric_limits<Real>::digits - 1 - Exp2<Real>::kTableBits;
  // Adding this rounds t, and leaves it in the low bits as a fixed-point number.
  static constexpr Real kRounder = Real{1.5} * (Bits{1} << kShift);

  // The bits of 2^(i / kTableSize), less what the index itself adds when t is shifted into place.
  struct Table {
    Bits entries[kTableSize];

    consteval Table() : entries{} {
      for (int i = 0; i < kTableSize; ++i) {
        double power = 1;
        for (int n = 20; n > 0; --n) power = 1 + power * (0.6931471805599453 * i / kTableSize) / n;
        entries[i] = std::bit_cast<Bits>(static_cast<Real>(power)) - (Bits(i) << kShift);
      }
    }
  };

  struct Factors {
    Batch<Real> coarse, fine;
  };

  // Meaningless below the cut.
  XSIMD_INLINE Factors factors(Batch<Real> logits) const {
    static constexpr Table kTable;
    constexpr auto& kTerms = Exp2<Real>::kTerms;
    const auto gap = logits - max_;
    const auto rounded = xsimd::fma(gap, scale_, Batch<Real>(kRounder));
    const auto fine = xsimd::fms(gap, scale_, rounded - kRounder);
    const auto fixed_point = xsimd::bitwise_cast<Bits>(rounded);
    const auto coarse = (fixed_point << kShift) + look_up(kTable.entries, fixed_point);
    Batch<Real> series(kTerms[0]);
    for (std::size_t i = 1; i < sizeof kTerms / sizeof(Real); ++i) {
      series = xsimd::fma(series, fine, Batch<Real>(kTerms[i]));
    }
    return {xsimd::bitwise_cast<Real>(coarse), xsimd::fma(series, fine, Batch<Real>(1))};
  }

  Batch<Real> floor_, reach_, scale_, max_, cut_;
};

}  // namespace
}  // namespace sbs
