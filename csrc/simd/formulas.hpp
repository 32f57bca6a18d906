// Formulas that serve both the kernels and the scalar code.
#pragma once

#include <cstdint>

namespace sbs {

// SplitMix64 (Steele, Lea and Flood, 2014): output n of a stream is split_mix(key + n * kGamma).
inline constexpr std::uint64_t kGamma = 0x9e3779b97f4a7c15;

// `Word` is a 64-bit word, or a vector of them.
template <class Word>
[[gnu::always_inline]] inline Word split_mix(Word z) {
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

// The bits that perturb a token. The top 32 are half of an output that two tokens share, so that a
// kernel can bound many at once. The others come from 2^40 outputs further on.
template <class Stream, class Token>
[[gnu::always_inline]] inline auto token_bits(Stream stream, Token token) {
  const auto top = split_mix(stream + (token >> 1) * kGamma) >> ((token & 1) << 5) << 32;
  return top | split_mix(stream + (token + (std::uint64_t{1} << 40)) * kGamma) >> 32;
}

// The standard Gumbel distribution, in forms that keep their accuracy at any gap. T is a number or
// a vector, and `Math` supplies its functions.
template <class T, class Math>
struct GumbelFormulas : Math {
  using Math::abs, Math::exp, Math::expm1, Math::log, Math::log1p, Math::select;

  // exp(-kNegligibleGap) is below half a unit in the last place of 1.
  static constexpr double kNegligibleGap = 37.5;

  static T cdf(T x) { return exp(-exp(-x)); }

  // The quantile u of a Gumbel located at log(mass).
  static T inverse_cdf(T u, T mass) { return -log(abs(log(u)) / mass); }
  static T inverse_cdf(T u) { return inverse_cdf(u, T(1)); }

  // log P(G > x). Far out the survival is exp(-x), which underflows long before its logarithm.
  static T log_survival(T x) { return log_survival(x, exp(-x)); }
  static T log_survival(T x, T arrival) {
    return select(x > kNegligibleGap, -x, log1mexp(arrival));
  }

  // Maps a Gumbel to one conditioned on lying below `bound`: -log(exp(-g) + exp(-bound)).
  static T truncate(T g, T bound) {
    const T gap = select(g == bound, T(0), abs(g - bound));
    return select(g < bound, g, bound) - log1p(exp(-gap));
  }

  // Moves one of a set of Gumbels whose highest is `maximum` so that the highest becomes `target`:
  // -log(exp(-target) - exp(-maximum) + exp(-g)). What is impossible stays so.
  static T shift_maximum(T g, T maximum, T target) {
    const T highest = select(g == -__builtin_huge_val(), g, target);
    return select(g == maximum, highest, truncate(g - log1mexp(maximum - g), target));
  }

  // log(1 - exp(-x)) for x >= 0. Beyond log 2, what the difference loses to rounding is put back.
  static T log1mexp(T x) {
    const T difference = -expm1(-x);
    return log(difference) + select(x < 0.693, T(0), (1 - difference - exp(-x)) / difference);
  }
};

}  // namespace sbs
