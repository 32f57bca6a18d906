// A line of a tile: the unit that kernels work in, whatever the vector width.
#pragma once

#include "simd/lanes.hpp"

namespace sbs {
namespace {

// Unrolling a tile pays where a line is one or two registers. Elsewhere it only slows the build.
#if (defined(SBS_ISA_avx512) || defined(SBS_ISA_avx2)) && !defined(SBS_SANITIZED)
#define SBS_UNROLL_LINES _Pragma("GCC unroll 16")
constexpr bool kUnrollsLines = true;
#else
#define SBS_UNROLL_LINES _Pragma("GCC unroll 2")
constexpr bool kUnrollsLines = false;
#endif

template <class Real>
struct Line {
  static constexpr std::size_t kParts = kLine / kLanes<Real>;
  Batch<Real> parts[kParts];

  XSIMD_INLINE static Line filled(Real value) {
    Line line;
    for (auto& part : line.parts) part = Batch<Real>(value);
    return line;
  }

  XSIMD_INLINE void store(Real* to) const {
    for (std::size_t p = 0; p < kParts; ++p) parts[p].store_unaligned(to + p * kLanes<Real>);
  }

  XSIMD_INLINE void raise_to(const Line& other) {
    for (std::size_t p = 0; p < kParts; ++p) parts[p] = xsimd::max(parts[p], other.parts[p]);
  }

  XSIMD_INLINE void operator+=(const Line& other) {
    for (std::size_t p = 0; p < kParts; ++p) parts[p] += other.parts[p];
  }

  template <class Function>
  XSIMD_INLINE Line map(const Function& function) const {
    Line line;
    for (std::size_t p = 0; p < kParts; ++p) line.parts[p] = function(parts[p]);
    return line;
  }

  // A bit for each column that passes `test`.
  template <class Test>
  XSIMD_INLINE std::uint32_t where(const Test& test) const {
    std::uint32_t columns = 0;
    for (std::size_t p = 0; p < kParts; ++p) {
      columns |= static_cast<std::uint32_t>(test(parts[p]).mask()) << p * kLanes<Real>;
    }
    return columns;
  }

  XSIMD_INLINE void mask(std::uint32_t columns) { set(columns, kMasked<Real>); }

  XSIMD_INLINE void mask_by(const std::uint16_t* columns) {
#if defined(SBS_ISA_avx512)
    if constexpr (sizeof(Real) == 4) {
      __mmask16 lanes;  // GCC would load it through an integer register, a tenth of a masked scan
      asm("kmovw %1, %0" : "=k"(lanes) : "m"(*columns));
      parts[0] = _mm512_mask_blend_ps(lanes, parts[0], Batch<Real>(kMasked<Real>));
      return;
    }
#endif
    mask(*columns);
  }

  XSIMD_INLINE void set(std::uint32_t columns, Real value) {
#if defined(SBS_ISA_avx2)
    if constexpr (sizeof(Real) == 4) {  // xsimd looks up two lanes at a time
      for (int p = 0; p < 2; ++p) {
        const Batch<int> to_sign = Batch<int>(31, 30, 29, 28, 27, 26, 25, 24) - 8 * p;
        const __m256i signs = _mm256_sllv_epi32(_mm256_set1_epi32(columns), to_sign);
        parts[p] = _mm256_blendv_ps(parts[p], Batch<Real>(value), _mm256_castsi256_ps(signs));
      }
      return;
    }
#endif
    for (std::size_t p = 0; p < kParts; ++p) {
      const std::uint32_t lanes = (columns >> p * kLanes<Real>)&((1u << kLanes<Real>)-1);
      parts[p] = xsimd::select(xsimd::batch_bool<Real, Arch>::from_mask(lanes), Batch<Real>(value),
                               parts[p]);
    }
  }

  // The last column, in every lane.
  XSIMD_INLINE Batch<Real> last() const { return shuffle<LastLane>(parts[kParts - 1]); }

  XSIMD_INLINE Line running_sums() const {
    Line sums = map([](Batch<Real> part) { return accumulate_lanes(part); });
    for (std::size_t p = 1; p < kParts; ++p) sums.parts[p] += shuffle<LastLane>(sums.parts[p - 1]);
    return sums;
  }

  XSIMD_INLINE Real max() const { return max_everywhere().first(); }

  XSIMD_INLINE Batch<Real> max_everywhere() const {
    Batch<Real> highest = parts[0];
    for (std::size_t p = 1; p < kParts; ++p) highest = xsimd::max(highest, parts[p]);
    return fold_lanes(highest, [](auto a, auto b) { return xsimd::max(a, b); });
  }

  XSIMD_INLINE Real sum() const {
    Batch<Real> total = parts[0];
    for (std::size_t p = 1; p < kParts; ++p) total += parts[p];
    return fold_lanes(total, [](auto a, auto b) { return a + b; }).first();
  }
};

XSIMD_INLINE Line<double> widen(const Line<double>& line) { return line; }
XSIMD_INLINE Line<double> widen(const Line<float>& line) {
  Line<double> wide;
  for (std::size_t p = 0; p < Line<float>::kParts; ++p) {
    const auto [low, high] = xsimd::widen(line.parts[p]);
    wide.parts[2 * p] = low;
    wide.parts[2 * p + 1] = high;
  }
  return wide;
}

XSIMD_INLINE Line<float> narrow(const Line<float>& line) { return line; }
XSIMD_INLINE Line<float> narrow(const Line<double>& line) {
  double wide[kLine];
  line.store(wide);
  Line<float> narrowed;
  for (std::size_t p = 0; p < narrowed.kParts; ++p) {
    narrowed.parts[p] = Batch<float>::load_unaligned(wide + p * kLanes<float>);
  }
  return narrowed;
}

}  // namespace
}  // namespace sbs
