// Operations on one register of the instruction set that a kernel file is being compiled for.
//
// Everything in the kernels has internal linkage and calls no inline function that is not forced
// inline: the linker could otherwise give baseline code a copy built with AVX-512.
#pragma once

#include <cstring>
#include <type_traits>
#include <xsimd/xsimd.hpp>

#include "simd/values.hpp"

namespace sbs {
namespace {

#if defined(SBS_ISA_avx512)
using Arch = xsimd::avx512bw;
#elif defined(SBS_ISA_avx2)
using Arch = xsimd::fma3<xsimd::avx2>;
#elif defined(SBS_ISA_sse2)
using Arch = xsimd::sse2;
#else
using Arch = xsimd::neon64;
#endif

template <class T>
using Batch = xsimd::batch<T, Arch>;
template <class Real>
constexpr std::size_t kLanes = Batch<Real>::size;
template <class Real>
constexpr Real kMasked = -std::numeric_limits<Real>::infinity();
template <class Real>
constexpr DType kDType = sizeof(Real) == 4 ? DType::float32 : DType::float64;

template <class T>
XSIMD_INLINE T lesser(T a, T b) {
  return b < a ? b : a;
}

// True for NaN too.
template <class Real>
XSIMD_INLINE xsimd::batch_bool<Real, Arch> not_below(Batch<Real> values, Batch<Real> bound) {
#if defined(SBS_ISA_avx512)
  if constexpr (sizeof(Real) == 4) return _mm512_cmp_ps_mask(values, bound, _CMP_NLT_UQ);
#elif defined(SBS_ISA_avx2)
  if constexpr (sizeof(Real) == 4) return _mm256_cmp_ps(values, bound, _CMP_NLT_UQ);
#elif defined(SBS_ISA_sse2)
  if constexpr (sizeof(Real) == 4) return _mm_cmpnlt_ps(values, bound);
#endif
  return ~(values < bound);
}

template <class Real>
XSIMD_INLINE Batch<Real> zero_unless(xsimd::batch_bool<Real, Arch> kept, Batch<Real> values) {
#if defined(SBS_ISA_avx2) || defined(SBS_ISA_sse2)
  return values & Batch<Real>(kept.data);  // a select is two or three instructions here
#else
  return xsimd::select(kept, values, Batch<Real>(0));
#endif
}

// sum + value in the kept lanes, and sum in the others.
template <class Real>
XSIMD_INLINE Batch<Real> add_where(xsimd::batch_bool<Real, Arch> kept, Batch<Real> value,
                                   Batch<Real> sum) {
#if defined(SBS_ISA_avx512)
  if constexpr (sizeof(Real) == 4) return _mm512_mask_add_ps(sum, kept, sum, value);
#endif
  return sum + zero_unless(kept, value);
}

// sum + a * b in the kept lanes, and sum in the others.
template <class Real>
XSIMD_INLINE Batch<Real> fma_where(xsimd::batch_bool<Real, Arch> kept, Batch<Real> a, Batch<Real> b,
                                   Batch<Real> sum) {
#if defined(SBS_ISA_avx512)
  if constexpr (sizeof(Real) == 4) return _mm512_mask3_fmadd_ps(a, b, sum, kept);
#endif
  return sum + zero_unless(kept, a * b);
}

// Each lane's entry, by the low bits of its index.
template <class Bits, std::size_t kSize>
XSIMD_INLINE Batch<Bits> look_up(const Bits (&table)[kSize], [[maybe_unused]] Batch<Bits> index) {
  if constexpr (kSize == 1) {
    return Batch<Bits>(table[0]);
  } else {
#if defined(SBS_ISA_avx512)
    return _mm512_permutex2var_epi32(_mm512_loadu_si512(table), index,
                                     _mm512_loadu_si512(table + 16));
#elif defined(SBS_ISA_avx2)
    return _mm256_permutevar8x32_epi32(Batch<Bits>::load_unaligned(table), index);
#endif
  }
}

// Moves lane `Source::get(i)` to each lane i.
template <class Source, class Real>
XSIMD_INLINE Batch<Real> shuffle(Batch<Real> values) {
  using Index = xsimd::as_unsigned_integer_t<Real>;
  return xsimd::swizzle(values, xsimd::make_batch_constant<Index, Source, Arch>());
}

template <std::size_t kDistance>
struct Partner {
  static constexpr std::size_t get(std::size_t lane, std::size_t) { return lane ^ kDistance; }
};

// Leaves the fold of all lanes in every lane.
template <std::size_t kDistance = 1, class Real, class Fold>
XSIMD_INLINE Batch<Real> fold_lanes(Batch<Real> values, const Fold& fold) {
  if constexpr (kDistance == kLanes<Real>) {
    return values;
  } else {
    return fold_lanes<2 * kDistance>(fold(values, shuffle<Partner<kDistance>>(values)), fold);
  }
}

struct LastLane {
  static constexpr std::size_t get(std::size_t, std::size_t lanes) { return lanes - 1; }
};

template <std::size_t kDistance>
struct LaneBefore {
  static constexpr std::size_t get(std::size_t lane, std::size_t lanes) {
    return (lane + lanes - kDistance) % lanes;
  }
};

// Adds to each lane all those before it.
template <std::size_t kDistance = 1, class Real>
XSIMD_INLINE Batch<Real> accumulate_lanes(Batch<Real> values) {
  if constexpr (kDistance == kLanes<Real>) {
    return values;
  } else {
    const auto has_one =
        xsimd::batch_bool<Real, Arch>::from_mask((1u << kLanes<Real>)-(1u << kDistance));
    return accumulate_lanes<2 * kDistance>(
        values + zero_unless(has_one, shuffle<LaneBefore<kDistance>>(values)));
  }
}

// The least Real at or above `bound`, so that comparing with it is comparing with `bound`.
template <class Real>
XSIMD_INLINE Real round_up(double bound) {
  if constexpr (sizeof(Real) == 8) {
    return bound;
  } else {
    constexpr float kLargest = std::numeric_limits<float>::max();
    if (bound > kLargest) return -kMasked<float>;
    if (bound < -kLargest) return bound == -kInfinity ? kMasked<float> : -kLargest;
    float nearest = static_cast<float>(bound);
    if (nearest >= bound) return nearest;
    std::int32_t bits;
    std::memcpy(&bits, &nearest, 4);
    bits += bits < 0 ? -1 : 1;
    std::memcpy(&nearest, &bits, 4);
    return nearest;
  }
}

XSIMD_INLINE std::uint32_t lowest_bit(std::uint32_t bits) { return __builtin_ctz(bits); }

}  // namespace
}  // namespace sbs
