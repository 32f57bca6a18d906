// A row's logits, each with a Gumbel of its own added: the Gumbel-top-k trick as such.
#pragma once

#include <span>

#include "rows/gumbel.hpp"
#include "rows/tiles.hpp"
#include "rows/top_k.hpp"
#include "simd/noise.hpp"

namespace sbs {

// One thread's working memory for perturbing.
struct PerturbingScratch {
  Buffer<float> bounds;
  Buffer<std::uint32_t> groups, tokens;
  Buffer<double> logits, scores;
};

// A token's score is (logit - max) / temperature + Gumbel. The row's total plays no part, so its
// rounding cannot change a draw.
class PerturbedRow {
 public:
  // Below this, rounding has eaten into a score's noise, and a bound may have overflowed.
  static constexpr double kCoarse = -1e8;

  static bool is_coarse(double score) { return score < kCoarse && score > -kInfinity; }

  PerturbedRow(Values logits, const Softmax& softmax, double max, Noise noise)
      : logits_(logits), softmax_(softmax), max_(max), noise_(noise) {}

  std::size_t size() const { return logits_.size; }

  // The scores of `count` tokens from `begin` on.
  Values scores(std::size_t begin, std::size_t count, PerturbingScratch& scratch) const {
    return perturb(logits_.slice(begin, count), {.first = begin}, scratch);
  }

  // The scores of the listed tokens. A line more than `count` must be readable.
  Values scores_of(const std::uint32_t* tokens, std::size_t count,
                   PerturbingScratch& scratch) const {
    const auto token_at = [tokens](std::size_t i) { return tokens[i]; };
    const Values logits = logits_.gather(count, token_at, scratch.logits.room_for(count));
    return perturb(logits, {.listed = tokens}, scratch);
  }

  // A cheap float above the scores of each group, which is a column of `fold` adjacent lines.
  Values bounds(std::size_t fold, PerturbingScratch& scratch, Workers& workers) const {
    const std::size_t groups = divide_up(size(), fold * kLine) * kLine;
    float* out = scratch.bounds.room_for(groups);
    const auto bound_tiles = [&](std::size_t begin, std::size_t end, std::size_t) {
      kernels().bound_perturbed(logits_.slice(begin * kTile, (end - begin) * kTile), softmax_, max_,
                                noise_.token_words(begin * kTile), fold,
                                out + begin * kTile / fold);
    };
    workers.for_ranges(divide_up(size(), kTile), workers.threads_for(row_nanoseconds(size())),
                       bound_tiles);
    return {out, groups, DType::float32};
  }

  // Lists the tokens of some groups, and returns their number.
  std::size_t members(std::span<const std::uint32_t> groups, std::size_t fold,
                      std::uint32_t* tokens) const {
    std::size_t count = 0;
    for (const std::size_t group : groups) {
      const std::size_t first = group / kLine * kLine * fold + group % kLine;
      const std::size_t end = std::min(size(), first + fold * kLine);
      for (std::size_t token = first; token < end; token += kLine) {
        tokens[count++] = static_cast<std::uint32_t>(token);
      }
    }
    return count;
  }

  // The best k by differences of logits and of noise, which lose nothing. It is slow.
  std::span<const Ranked> select_finely(std::size_t k, Buffer<Ranked>& memory,
                                        PerturbingScratch& scratch) const {
    const std::span items(memory.room_for(size()), size());
    for (std::uint32_t i = 0; i < size(); ++i)
      items[i] = {Gumbel::inverse_cdf(noise_.for_token(i)), i};
    std::ranges::partial_sort(items, items.begin() + k, [&](const Ranked& a, const Ranked& b) {
      const double lead = (logits_[a.index] - logits_[b.index]) * softmax_.inverse_temperature;
      return lead > b.value - a.value;
    });
    std::uint32_t* tokens = scratch.tokens.room_for(k + kLine);
    std::ranges::transform(items.first(k), tokens, &Ranked::index);
    const Values rounded = scores_of(tokens, k, scratch);
    double lowest = kInfinity;
    for (std::size_t i = 0; i < k; ++i) items[i].value = lowest = std::min(lowest, rounded[i]);
    return items.first(k);
  }

 private:
  Values perturb(Values logits, TokenList tokens, PerturbingScratch& scratch) const {
    double* out = scratch.scores.room_for(logits.size + kLine);
    kernels().perturb(logits, tokens, softmax_, max_, noise_.token_words(0), out);
    return {out, logits.size, DType::float64};
  }

  Values logits_;
  const Softmax& softmax_;
  double max_;
  Noise noise_;
};

}  // namespace sbs
