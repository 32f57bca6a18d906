// Draws a child from each of many short rows. short_rows.hpp says what each kernel does.
#pragma once

#include "simd/search/weighed_rows.hpp"
#include "simd/vector_math.hpp"

namespace sbs {
namespace {

// A Gumbel at log_unit + log(weight_left), truncated at the previous one. With E = -log(uniform)
// it is -log(exp(-previous) + exp(-log_unit) * E / weight_left), less the larger factor.
XSIMD_INLINE Doubles next_gumbels(Doubles previous, Doubles log_unit, Doubles weight_left,
                                  Doubles uniform) {
  using Math = VectorMath;
  const Doubles wait = -Math::log(uniform) / weight_left;
  const Doubles lesser_factor = Math::exp(-xsimd::abs(log_unit - previous));
  const auto sum =
      xsimd::select(previous < log_unit, 1 + lesser_factor * wait, lesser_factor + wait);
  return xsimd::min(xsimd::min(previous, log_unit) - Math::log(sum), previous);
}

double next_gumbel(double previous, double log_unit, double weight_left, double uniform) {
  return next_gumbels(previous, log_unit, weight_left, uniform).first();
}

double log_of(double value) { return VectorMath::log(value).first(); }

// What may round to the cutoff.
XSIMD_INLINE Doubles low_cutoff(Doubles cutoff) { return cutoff - 1e-9 * (1 + xsimd::abs(cutoff)); }

// The next Gumbel reaches the cutoff only if E < weight_left * exp(log_unit) * (exp(-cutoff) -
// exp(-gumbel)). Bounding E >= 1 - uniform and 1 - exp(-x) <= min(x, 1) leaves one logarithm.
XSIMD_INLINE Doubles lead_over(Doubles cutoff, Doubles gumbel, Doubles log_unit,
                               Doubles weight_left, Doubles uniform) {
  constexpr double kErrorOfWeights = 0.01;
  const Doubles room = xsimd::min(gumbel - low_cutoff(cutoff), Doubles(1));
  return log_unit + VectorMath::log(weight_left * room / (1 - uniform)) + kErrorOfWeights -
         low_cutoff(cutoff);
}

// Draws for a run of streams, in passes that each serve all of them.
template <bool kIsFirst, class Real>
class RunOfDraws {
 public:
  template <class Element>
  XSIMD_INLINE RunOfDraws(Streams& streams, const Run& run, Element)
      : streams_(streams),
        begin_(run.begin),
        count_(run.count),
        padded_(run.padded_count()),
        lines_(run.lines),
        rows_(run, Element{}, nullptr) {}

  // Sets each row's index and weight_left.
  XSIMD_INLINE void pick() {
    alignas(64) double picked[kMaxRows];
    make_uniforms([](Noise noise, std::uint64_t draw) { return noise.for_choice(draw, 1); });
    for (std::size_t first = 0; first < padded_; first += Doubles::size) {
      rows_.with_column_sums(first, [&](const auto& sums) {
        sums.total().store_unaligned(streams_.weight_left + begin_ + first);
        sums.pick(load(uniforms_ + first)).store_unaligned(picked + first);
      });
    }
    store_indices(picked);
    const std::size_t lines = lines_;
    if (lines == 1) return;

    alignas(64)
        Real in_column[kLine][kMaxRows + kLine];  // by line; the excess spreads the cache sets
    for (std::size_t l = 0; count_ < padded_ && l < lines; ++l) {
      Line<Real>::filled(0).store(&in_column[l][padded_ - kLine / 2]);
    }
    for (std::size_t r = 0; r < count_; ++r) {
      const Real* column = rows_.weights + r * lines * kLine + streams_.index[begin_ + r];
      for (std::size_t l = 0; l < lines; ++l) in_column[l][r] = column[l * kLine];
    }
    make_uniforms([](Noise noise, std::uint64_t draw) { return noise.for_choice(draw, 0); });
    for (std::size_t first = 0; first < padded_; first += Doubles::size) {
      const RunningSums<Doubles> sums(
          lines, [&](std::size_t l) { return load_doubles(&in_column[l][first]); });
      (sums.pick(load(uniforms_ + first)) * kLine + load(picked + first))
          .store_unaligned(picked + first);
    }
    store_indices(picked);
  }

  // Sets each row's log_prob, and its normaliser or its Gumbel. The logit of a row with no child is
  // that of any token.
  XSIMD_INLINE void score() {
    for (std::size_t at = begin_; at < begin_ + count_; ++at) {
      const Values logits = streams_.rows[at].logits;
      streams_.log_prob[at] =
          logits[streams_.index[at] = lesser(streams_.index[at], logits.size - 1)];
    }
    if constexpr (!kIsFirst)
      make_uniforms([](Noise noise, std::uint64_t draw) { return noise.for_gumbel(draw); });
    for_lanes([&](std::size_t first, std::size_t at) {
      const Doubles weight = load(streams_.weight_left + at),
                    max_left = load_doubles(rows_.max + first);
      if constexpr (kIsFirst) {
        max_left.store_unaligned(streams_.max + at);
        VectorMath::log(weight).store_unaligned(streams_.log_total + at);
      }
      const auto log_prob_of = [&](Doubles logit) {
        return log_softmax(logit, load(streams_.max + at), load(rows_.inverse_temperature + first),
                           load(streams_.log_total + at));
      };
      log_prob_of(load(streams_.log_prob + at)).store_unaligned(streams_.log_prob + at);
      log_prob_of(max_left).store_unaligned(streams_.log_unit + at);
      if constexpr (!kIsFirst) {
        next_gumbels(load(streams_.gumbel + at), whole_log_unit(at), weight,
                     load(uniforms_ + first))
            .store_unaligned(streams_.gumbel + at);
      }
    });
  }

  // Sets each row's lead.
  XSIMD_INLINE void look_ahead() {
    // Deep in a search no noise is enough: a Gumbel lies at most 37 above its location.
    bool is_in_reach = false;
    for_lanes([&](std::size_t first, std::size_t at) {
      const Doubles lead =
          load(streams_.parent_log_prob + at) + 38 - low_cutoff(load(streams_.cutoff + at));
      const auto lanes = static_cast<std::uint32_t>(lesser(Doubles::size, count_ - first));
      is_in_reach |= ((lead >= 0).mask() & ((1u << lanes) - 1)) != 0;
      xsimd::select(load(streams_.weight_left + at) > 0, lead, Doubles(0))
          .store_unaligned(streams_.lead + at);
    });
    if (!is_in_reach) return;

    alignas(64) Real drawn_weight[kMaxRows + kLine];
    Line<Real>::filled(0).store(drawn_weight + padded_ - kLine / 2);
    const std::size_t stride = lines_ * kLine;
    for (std::size_t r = 0; r < count_; ++r)
      drawn_weight[r] = rows_.weights[r * stride + streams_.index[begin_ + r]];
    make_uniforms([](Noise noise, std::uint64_t draw) { return noise.for_gumbel(draw + 1); });
    for_lanes([&](std::size_t first, std::size_t at) {
      // The subtraction can cancel, so the bound allows for the rounding of the sum.
      const Doubles at_most_left =
          load(streams_.weight_left + at) * (1 + 1e-5) - load_doubles(drawn_weight + first);
      lead_over(load(streams_.cutoff + at), load(streams_.gumbel + at), whole_log_unit(at),
                at_most_left, load(uniforms_ + first))
          .store_unaligned(streams_.lead + at);
    });
  }

 private:
  static constexpr std::size_t kMaxRows = Streams::kMaxRows;

  XSIMD_INLINE Doubles whole_log_unit(std::size_t at) const {
    return load(streams_.parent_log_prob + at) + load(streams_.log_unit + at);
  }

  // Calls `body(first, at)` for each register's place in the run and among the streams.
  template <class Body>
  XSIMD_INLINE void for_lanes(const Body& body) const {
    for (std::size_t first = 0; first < count_; first += Doubles::size) body(first, begin_ + first);
  }

  // These are plain loops, which the compiler vectorises.
  template <class Make>
  XSIMD_INLINE void make_uniforms(const Make& make) {
    const Noise* __restrict noise = streams_.noise + begin_;
    const std::uint64_t* __restrict draws = streams_.draw + begin_;
    for (std::size_t r = 0, end = padded_ / 8 * 8; r < end; ++r)
      uniforms_[r] = make(noise[r], kIsFirst ? 0 : draws[r]);
  }

  XSIMD_INLINE void store_indices(const double* picked) {
    std::uint32_t* indices = streams_.index + begin_;
    for (std::size_t r = 0, end = padded_ / 8 * 8; r < end; ++r)
      indices[r] = static_cast<int>(picked[r]);
  }

  Streams& streams_;
  const std::size_t begin_, count_, padded_, lines_;
  WeighedRows<Real> rows_;
  alignas(64) double uniforms_[kMaxRows];
};

template <bool kIsFirst>
[[gnu::flatten]] void draw(Streams& streams, std::size_t count) {
  for_runs(streams.rows, count, [&]<class Real>(const Run& run, auto element, Real) {
    RunOfDraws<kIsFirst, Real> draws(streams, run, element);
    draws.pick();
    draws.score();
    draws.look_ahead();
  });
}

}  // namespace
}  // namespace sbs
