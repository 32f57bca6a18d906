// Finds the likeliest children of many short rows. short_rows.hpp says what each kernel does.
#pragma once

#include "simd/compress.hpp"
#include "simd/search/weighed_rows.hpp"
#include "simd/vector_math.hpp"

namespace sbs {
namespace {

[[gnu::flatten]] void scan_rows(const ShortRow* rows, std::size_t count, const ScannedRows& out) {
  for_runs(rows, count, [&]<class Real>(const Run& run, auto element, Real) {
    const WeighedRows<Real> weighed(run, element, out.gaps + run.begin * kLine);
    for (std::size_t first = 0; first < run.count; first += Doubles::size) {
      load_doubles(weighed.max + first).store_unaligned(out.max + run.begin + first);
      weighed.with_column_sums(first, [&](const auto& sums) {
        VectorMath::log(sums.total()).store_unaligned(out.log_total + run.begin + first);
      });
    }
  });
}

XSIMD_INLINE Line<float> column_scores(const ScoredRows& rows, std::size_t r) {
  return load_line<float>(rows.gaps + r * kLine).map([&](auto part) {
    return part + rows.offsets[r];
  });
}

std::size_t count_columns(const ScoredRows& rows, float cutoff) {
  auto counts = Line<float>::filled(0), odd_counts = counts;
  const auto add = [&](std::size_t r, Line<float>& sums) {
    const Line<float> scores = column_scores(rows, r);
    for (std::size_t p = 0; p < sums.kParts; ++p) {
      sums.parts[p] = add_where(scores.parts[p] >= cutoff, Batch<float>(1), sums.parts[p]);
    }
  };
  for (std::size_t r = 0; r + 1 < rows.count; r += 2) {
    add(r, counts);
    add(r + 1, odd_counts);
  }
  if (rows.count % 2) add(rows.count - 1, counts);
  counts += odd_counts;
  return static_cast<std::size_t>(counts.sum());
}

[[gnu::flatten]] std::size_t filter(const ScoredRows& rows, float cutoff, std::size_t most,
                                    std::uint32_t* hit_rows, std::uint32_t* found) {
  std::size_t hits = 0;
  for (std::size_t r = 0; r < rows.count; ++r) {
    hit_rows[hits] = static_cast<std::uint32_t>(r);
    hits += column_scores(rows, r).where([&](auto part) { return part >= cutoff; }) != 0;
  }
  return with_types(rows.rows[0].logits, [&]<class Real, class Element>(const Element*, Real) {
    const Softmax& softmax = *rows.rows[0].softmax;
    const Real floor = round_up<Real>(softmax.floor),
               scale = static_cast<Real>(softmax.inverse_temperature);
    const std::size_t size = rows.rows[0].logits.size;
    std::size_t count = 0;
    for (std::size_t hit = 0; hit < hits && count <= most; ++hit) {
      const std::uint32_t r = hit_rows[hit];
      const auto* logits = static_cast<const Element*>(rows.rows[r].logits.data);
      const auto max = static_cast<Real>(rows.max[r]);
      const float offset = rows.offsets[r];
      const auto filter_line = [&](std::size_t first, const Line<Real>& line) {
        const std::uint32_t reach = gaps_of<Real>(line, max, floor, scale).where([&](auto part) {
          return part + offset >= cutoff;
        });
        count += append_columns(counting_from(r * kTile + first), reach, found + count);
      };
      std::size_t first = 0;
      for (; first + kLine <= size; first += kLine)
        filter_line(first, load_line<Real>(logits + first));
      if (first < size) filter_line(first, load_line<Real>(logits + first, size - first));
    }
    return count;
  });
}

}  // namespace
}  // namespace sbs
