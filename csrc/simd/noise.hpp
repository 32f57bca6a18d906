// Random numbers that belong to the tree: each is a pure function of seed, prefix and draw number.
#pragma once

#include <cstdint>

#include "simd/formulas.hpp"

namespace sbs {

// The middle of one of 2^52 equal parts of (0, 1), for a word or a vector of them.
template <class Real = double, class Words>
[[gnu::always_inline]] inline Real to_uniform(Words bits) {
  return __builtin_bit_cast(Real, bits >> 12 | std::uint64_t{1023} << 52) - (1 - 0x1p-53);
}

// Raise it when a seed's random numbers change, so that a saved sampler is keyed afresh.
inline constexpr int kNoiseVersion = 1;

// A prefix's stream, in which each purpose has its own range of counters.
class Noise {
 public:
  Noise() = default;

  static Noise of_root(std::uint64_t seed) { return Noise(Noise(seed).bits(1)); }

  Noise of_child(std::uint32_t token) const { return Noise(bits(kChildren + token)); }

  // The seed of input `position` of a batch. It has 63 bits, so that it fits an int64.
  static std::uint64_t spread(std::uint64_t seed, std::uint64_t position) {
    return of_root(seed).bits(kInputs + position) >> 1;
  }

  // Sets the Gumbel of child number `draw`. Draw 0 inherits its own, so the root uses that one.
  [[gnu::always_inline]] double for_gumbel(std::uint64_t draw) const {
    return to_uniform(bits(draw * kPerDraw));
  }

  // Picks child number `draw` at one level of the row's sums, counted from the bottom.
  [[gnu::always_inline]] double for_choice(std::uint64_t draw, std::uint64_t level) const {
    return to_uniform(bits(draw * kPerDraw + 1 + level));
  }

  // Perturbs one token, where each has a Gumbel of its own.
  double for_token(std::uint64_t token) const {
    return to_uniform(token_bits(token_words(0), token));
  }

  // Decides whether independent draw number `draw` repeats an earlier one.
  double for_repeat(std::uint64_t draw) const { return to_uniform(bits(kRepeats + draw)); }

  // What to mix for the shared output of this token; the next pair's is kGamma further.
  std::uint64_t token_words(std::uint64_t token) const {
    return key_ + (kTopWords + token / 2) * kGamma;
  }

 private:
  static constexpr std::uint64_t kPerDraw = 16;
  // Tokens take two ranges, from kTopWords on.
  static constexpr std::uint64_t kChildren = 1ull << 40, kTopWords = 2ull << 40,
                                 kInputs = 4ull << 40, kRepeats = 1ull << 63;

  explicit Noise(std::uint64_t key) : key_(key) {}

  [[gnu::always_inline]] std::uint64_t bits(std::uint64_t counter) const {
    return split_mix(key_ + counter * kGamma);
  }

  std::uint64_t key_ = 0;
};

}  // namespace sbs
