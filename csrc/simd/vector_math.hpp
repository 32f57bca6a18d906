// Exponentials and logarithms of doubles, each within 1.5 units in the last place.
//
// They take every double, have no branch, and treat each lane by itself.
#pragma once

#include <bit>

#include "simd/lanes.hpp"

namespace sbs {
namespace {

class VectorMath {
 public:
  using T = Batch<double>;

  XSIMD_INLINE static T abs(T x) { return xsimd::abs(x); }
  XSIMD_INLINE static T select(T::batch_bool_type test, T a, T b) {
    return xsimd::select(test, a, b);
  }

  XSIMD_INLINE static T exp(T x) {
    const auto [exponent, head, tail] = reduce(x);
    return scale(1 + (head + tail), exponent);
  }

  XSIMD_INLINE static T expm1(T x) {
    const auto [unbounded, head, tail] = reduce(x);
    const T exponent = xsimd::max(unbounded, T(-60));  // any lower gives -1 too
    return scale((head + (1 - scale(T(1), -exponent))) + tail, exponent);
  }

  XSIMD_INLINE static T log(T x) {
    const auto [exponent, mantissa] = split(x);
    return log_of_parts(exponent, mantissa - 1);
  }

  // The same bits sooner, for x that is positive, finite and not subnormal.
  XSIMD_INLINE static T log_of_normal(T x) {
    const auto [exponent, mantissa] = split_normal(x);
    return log_of_parts(exponent, mantissa - 1);
  }

  XSIMD_INLINE static T log1p(T x) {
    const T sum = 1 + x;
    const auto [exponent, mantissa] = split(sum);
    const T rounded_off = zero_unless(abs(exponent) < 54, scale(x - (sum - 1), -exponent));
    return log_of_parts(exponent, (mantissa - 1) + rounded_off);
  }

 private:
  using Bits = Batch<std::uint64_t>;

  // The high part has 40 bits, so that its product with an exponent is exact.
  static constexpr double kLog2High = 0x1.62e42fefa2p-1, kLog2Low = 0x1.9ef35793c7673p-41;
  // Adding this rounds to an integer, and leaves that in the low bits.
  static constexpr double kRounder = 0x1.8p52;

  // Chebyshev fits, lowest power first: (e^r - 1 - r) / r^2 for |r| <= log(2) / 2, and
  // (2 atanh(s) - 2s) / s^3 in powers of s^2 for |s| <= 1/5.
  static constexpr double kExpTerms[] = {0.5000000000000001,     0.16666666666666669,
                                         0.041666666666623824,   0.008333333333330039,
                                         0.0013888888917367081,  0.00019841269863171557,
                                         2.4801521057868204e-05, 2.7557268276905696e-06,
                                         2.7620201591031547e-07, 2.5100472505694996e-08};
  static constexpr double kLogTerms[] = {
      0.6666666666666666,  0.4000000000000781,  0.285714285673329,   0.22222223038856737,
      0.18181738372176318, 0.15388837982487366, 0.13210295347053236, 0.13604517062720323};

  // Estrin's scheme, whose chain of dependent steps grows only with the logarithm of the degree.
  template <std::size_t kCount>
  XSIMD_INLINE static T polynomial(const double* terms, T x) {
    if constexpr (kCount == 1) {
      return T(terms[0]);
    } else {
      constexpr std::size_t kLower = std::bit_floor(kCount - 1);
      T power = x;
      for (std::size_t degree = 1; degree < kLower; degree *= 2) power *= power;
      return xsimd::fma(polynomial<kCount - kLower>(terms + kLower, x), power,
                        polynomial<kLower>(terms, x));
    }
  }

  // e^x = 2^exponent * (1 + head + tail). The head is exact.
  struct Reduced {
    T exponent, head, tail;
  };

  XSIMD_INLINE static Reduced reduce(T unbounded) {
    const T x = xsimd::min(xsimd::max(unbounded, T(-746)), T(710));  // NaN passes in this order
    const T exponent = xsimd::fma(x, T(1.4426950408889634), T(kRounder)) - kRounder;
    const T head = xsimd::fma(exponent, T(-kLog2High), x), low = exponent * -kLog2Low;
    const T rest = head + low;
    return {exponent, head, xsimd::fma(rest * rest, polynomial<10>(kExpTerms, rest), low)};
  }

  // x * 2^exponent, for a whole exponent of at most 2000 either way.
  XSIMD_INLINE static T scale(T x, T exponent) {
#if defined(SBS_ISA_avx512)
    return _mm512_scalef_pd(x, exponent);
#else
    const auto power_of_two = [](T rounded) {
      return xsimd::bitwise_cast<double>(xsimd::bitwise_cast<std::uint64_t>(rounded) << 52);
    };
    // Two factors reach the subnormal numbers, which one cannot.
    const T half = xsimd::fma(exponent, T(0.5), T(kRounder + 1023));
    return x * power_of_two(half) * power_of_two((exponent - half) + 2 * (kRounder + 1023));
#endif
  }

  // x = 2^exponent * mantissa, with the mantissa from 0.75 to 1.5. For 0 and +inf the exponent is
  // infinite. For NaN and negative numbers, one of the two is NaN.
  struct Split {
    T exponent, mantissa;
  };

#if defined(SBS_ISA_avx512)
  XSIMD_INLINE static Split split(T x) {
    constexpr auto kUnsignedOrNan = _MM_MANTISSA_SIGN_ENUM(_MM_MANT_SIGN_zero | _MM_MANT_SIGN_nan);
    const T mantissa = _mm512_getmant_pd(x, _MM_MANT_NORM_p75_1p5, kUnsignedOrNan);
    return {xsimd::incr_if(T(_mm512_getexp_pd(x)), mantissa < 1), mantissa};
  }

  XSIMD_INLINE static Split split_normal(T x) { return split(x); }
#else
  XSIMD_INLINE static Split split(T x) {
    constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
    const auto is_tiny = x < 0x1p-1022;
    const auto [exponent, mantissa] = split_normal(select(is_tiny, x * 0x1p54, x));
    const T usual = exponent - zero_unless(is_tiny, T(54));
    const T unusual = select(x == 0, T(-kInfinity), select(x < 0, T(kNan), x));
    return {select((x > 0) & (x < kInfinity), usual, unusual), mantissa};
  }

  XSIMD_INLINE static Split split_normal(T x) {
    constexpr auto kLowest = std::bit_cast<std::uint64_t>(0.75), kHalfStep = std::uint64_t{1} << 51;
    constexpr auto kWhole = std::bit_cast<std::uint64_t>(0x1p52);
    const Bits bits = xsimd::bitwise_cast<std::uint64_t>(x) + kHalfStep;
    return {xsimd::bitwise_cast<double>(bits >> 52 | kWhole) - (0x1p52 + 1023),
            xsimd::bitwise_cast<double>((bits & (2 * kHalfStep - 1)) + kLowest)};
  }
#endif

  // log(2^exponent * (1 + f)). With s = f / (2 + f), log(1 + f) = 2 atanh(s) and 2s = f - sf.
  XSIMD_INLINE static T log_of_parts(T exponent, T f) {
    const T s = f / (2 + f), square = s * s;
    const T low = xsimd::fnma(s, f, exponent * kLog2Low);
    const T tail = xsimd::fma(s * square, polynomial<8>(kLogTerms, square), low);
    return xsimd::fma(exponent, T(kLog2High), f + tail);
  }
};

}  // namespace
}  // namespace sbs
