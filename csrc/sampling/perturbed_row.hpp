// A row's log-probabilities, each with a Gumbel of its own added: the Gumbel-top-k trick as such.
#pragma once

#include <span>

#include "sampling/gumbel.hpp"
#include "sampling/tiles.hpp"
#include "sampling/top_k.hpp"
#include "simd/noise.hpp"

namespace sbs {

class PerturbedRow {
 public:
  PerturbedRow(Values logits, const Softmax& softmax, Normalizer normalizer, Noise noise)
      : logits_(logits), softmax_(softmax), normalizer_(normalizer), noise_(noise) {}

  std::size_t size() const { return logits_.size; }

  // The scores of `count` tokens from `begin` on.
  Values scores(std::size_t begin, std::size_t count, Buffer<double>& memory) const {
    double* out = memory.room_for(count);
    score(
        count, [&](std::size_t i) { return begin + i; },
        [&](std::size_t i, double value) { out[i] = value; });
    return {out, count, DType::float64};
  }

  void score(std::span<const Ranked> tokens, std::span<Ranked> out) const {
    score(
        tokens.size(), [&](std::size_t i) { return tokens[i].index; },
        [&](std::size_t i, double value) { out[i] = {value, tokens[i].index}; });
  }

  // Cheap floats such that no token's score exceeds to_score(its bound). `begin` is even.
  Values bounds(std::size_t begin, std::size_t count, Buffer<double>& memory) const {
    auto* out = reinterpret_cast<float*>(memory.room_for(count / 2 + kLine));
    kernels().bound_perturbed(logits_.slice(begin, count), softmax_, normalizer_.max,
                              noise_.token_words(begin), out);
    return {out, count, DType::float32};
  }

  // A bound of -inf may have overflowed, so it promises less.
  double to_score(double bound) const { return std::max(bound, kCoarse) - normalizer_.log_total; }

  // Whether a score is so low that rounding has eaten into its noise.
  static bool is_coarse(const Ranked& item) {
    return item.value < kCoarse && item.value > -kInfinity;
  }

  // The best k by differences of logits and of noise, which lose nothing. It is slow.
  std::span<const Ranked> select_finely(std::size_t k, Buffer<Ranked>& memory) const {
    const std::span items(memory.room_for(size()), size());
    for (std::uint32_t i = 0; i < size(); ++i)
      items[i] = {Gumbel::inverse_cdf(noise_.for_token(i)), i};
    std::ranges::partial_sort(items, items.begin() + k, [&](const Ranked& a, const Ranked& b) {
      const double lead = (logits_[a.index] - logits_[b.index]) * softmax_.inverse_temperature;
      return lead > b.value - a.value;
    });
    score(items.first(k), items.first(k));
    for (std::size_t i = 1; i < k; ++i)
      items[i].value = std::min(items[i].value, items[i - 1].value);
    return items.first(k);
  }

 private:
  static constexpr double kCoarse = -1e8;

  template <class TokenOf, class Write>
  void score(std::size_t count, const TokenOf& token_of, const Write& write) const {
    double noise[kTile], log_probs[kTile], ones[kTile];
    for (std::size_t start = 0; start < count; start += kTile) {
      const std::size_t size = std::min(kTile, count - start);
      for (std::size_t i = 0; i < divide_up(size, kLine) * kLine; ++i) {
        const std::size_t token = token_of(start + std::min(i, size - 1));
        noise[i] = noise_.for_token(token);
        log_probs[i] = normalizer_.log_prob(logits_[token], softmax_);
        ones[i] = 1;
      }
      kernels().map_gumbel(GumbelFunction::inverse_cdf, {noise}, {log_probs}, {ones}, size, noise);
      for (std::size_t i = 0; i < size; ++i) write(start + i, noise[i]);
    }
  }

  Values logits_;
  const Softmax& softmax_;
  Normalizer normalizer_;
  Noise noise_;
};

}  // namespace sbs
