// Draws a child from each of many short rows. short_rows.hpp says what each kernel does.
#pragma once

#include "simd/vector_math.hpp"
#include "simd/weighed_rows.hpp"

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

// The next Gumbel reaches the bar only if E < weight_left * exp(log_unit) * (exp(-bar) -
// exp(-gumbel)). Bounding E >= 1 - uniform and 1 - exp(-x) <= min(x, 1) leaves one logarithm.
XSIMD_INLINE Doubles lead_over(Doubles bar, Doubles gumbel, Doubles log_unit, Doubles weight_left,
                               Doubles uniform) {
  constexpr double kRounding = 1e-9, kErrorOfWeights = 0.01;
  const Doubles low_bar = bar - kRounding * (1 + xsimd::abs(bar));
  const Doubles room = xsimd::min(gumbel - low_bar, Doubles(1));
  return log_unit + VectorMath::log(weight_left * room / (1 - uniform)) + kErrorOfWeights - low_bar;
}

// One uniform for each of sixteen streams, in a loop that the compiler vectorises.
struct Uniforms {
  alignas(64) double values[kLine];

  template <class Make>
  XSIMD_INLINE Uniforms(const Streams& streams, std::size_t begin, std::size_t count, Make make) {
    for (std::size_t first = 0; first < count; first += kLine / 2) {
#pragma GCC unroll 1
      for (std::size_t r = first; r < first + kLine / 2; ++r) {
        values[r] = make(streams.noise[begin + r], streams.draw[begin + r]);
      }
    }
  }

  XSIMD_INLINE Doubles from(std::size_t first) const { return load(values + first); }
};

// Sets each row's index and weight_left.
template <class Real>
XSIMD_INLINE void pick_children(Streams& streams, std::size_t begin, std::size_t count,
                                WeighedRows<Real>& rows) {
  const auto choices = [&](std::uint64_t level) {
    return Uniforms(streams, begin, count, [level](Noise noise, std::uint64_t draw) {
      return noise.for_choice(draw, level);
    });
  };
  alignas(64) double picked[kLine] = {};
  const auto store_indices = [&] {
    for (std::size_t r = 0; r < kLine; ++r) streams.index[begin + r] = static_cast<int>(picked[r]);
  };
  const Uniforms for_column = choices(1);
  for (std::size_t first = 0; first < count; first += Doubles::size) {
    const auto sums = rows.column_sums(first);
    sums.total().store_unaligned(streams.weight_left + begin + first);
    sums.pick(for_column.from(first)).store_unaligned(picked + first);
  }
  store_indices();
  if (rows.lines < 2) return;

  alignas(64) Real in_column[kLine][kLine];  // by line, then by row
  if (count < kLine) {
    for (std::size_t l = 0; l < rows.lines; ++l) Line<Real>::filled(0).store(in_column[l]);
  }
  for (std::size_t r = 0; r < count; ++r) {
    const Real* column = rows.row(r) + streams.index[begin + r];
    for (std::size_t l = 0; l < rows.lines; ++l) in_column[l][r] = column[l * kLine];
  }
  const Uniforms for_line = choices(0);
  for (std::size_t first = 0; first < count; first += Doubles::size) {
    const RunningSums<Doubles> sums(
        rows.lines, [&](std::size_t l) { return load_doubles(&in_column[l][first]); });
    (sums.pick(for_line.from(first)) * kLine + load(picked + first))
        .store_unaligned(picked + first);
  }
  store_indices();
}

// Sets each row's normaliser or Gumbel, and its lead.
template <class Real>
XSIMD_INLINE void score_children(Streams& streams, std::size_t begin, std::size_t count,
                                 WeighedRows<Real>& rows) {
  alignas(64) Real drawn_weight[kLine] = {};
  for (std::size_t r = 0; r < count; ++r) drawn_weight[r] = rows.row(r)[streams.index[begin + r]];
  const Uniforms for_next(streams, begin, count, [](Noise noise, std::uint64_t draw) {
    return noise.for_gumbel(draw + 1);
  });
  std::uint64_t any_later = 0;
  for (std::size_t r = 0; r < count; ++r) any_later |= streams.draw[begin + r];
  const Uniforms for_this(streams, begin, any_later ? count : 0,
                          [](Noise noise, std::uint64_t draw) { return noise.for_gumbel(draw); });

  for (std::size_t first = 0, at = begin; first < count;
       first += Doubles::size, at += Doubles::size) {
    const auto is_first = xsimd::batch_bool_cast<double>(
        Batch<std::uint64_t>::load_unaligned(streams.draw + at) == 0);
    const Doubles weight = load(streams.weight_left + at),
                  max_left = load_doubles(rows.max + first);
    Doubles max = load(streams.max + at), log_total = load(streams.log_total + at);
    if (xsimd::any(is_first)) {
      (max = xsimd::select(is_first, max_left, max)).store_unaligned(streams.max + at);
      log_total = xsimd::select(is_first, VectorMath::log(weight), log_total);
      log_total.store_unaligned(streams.log_total + at);
    }
    const Doubles log_unit =
        load(streams.parent_log_prob + at) +
        ((max_left - max) * load(rows.inverse_temperature + first) - log_total);
    Doubles gumbel = load(streams.gumbel + at);
    if (any_later && !xsimd::all(is_first)) {
      gumbel = xsimd::select(is_first, gumbel,
                             next_gumbels(gumbel, log_unit, weight, for_this.from(first)));
      gumbel.store_unaligned(streams.gumbel + at);
    }
    // The subtraction can cancel, so the bound allows for the rounding of the sum.
    const Doubles at_most_left = weight * (1 + 1e-5) - load_doubles(drawn_weight + first);
    lead_over(load(streams.bar + at), gumbel, log_unit, at_most_left, for_next.from(first))
        .store_unaligned(streams.lead + at);
  }
}

void draw(Streams& streams, std::size_t count) {
  for_sixteens(streams.rows, count,
               [&]<class Real>(std::size_t begin, std::size_t size, auto element, Real)
                   __attribute__((flatten)) {
                     WeighedRows<Real> rows(streams.rows + begin, size, element);
                     pick_children(streams, begin, size, rows);
                     score_children(streams, begin, size, rows);
                   });
}

}  // namespace
}  // namespace sbs
