// Weighs short rows, and turns their column sums to lie across the lanes.
#pragma once

#include "simd/across.hpp"
#include "simd/short_rows.hpp"
#include "simd/tile.hpp"

namespace sbs {
namespace {

using Doubles = Batch<double>;

// xsimd's converting loads go value by value.
XSIMD_INLINE Doubles load_doubles(const double* from) { return load(from); }
XSIMD_INLINE Doubles load_doubles(const float* from) {
#if defined(SBS_ISA_avx512)
  return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif defined(SBS_ISA_avx2)
  return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
  return {from[0], from[1]};
#endif
}

// Rows converted to Real, and padded with -inf to the lines of the longest.
template <class Real>
struct StagedRows {
  static constexpr std::size_t kMost = Streams::kMost, kRoom = kLine * kTile;

  alignas(64) Real values[kRoom];
  alignas(64) Real max[kMost];
  const std::size_t longest, lines;

  XSIMD_INLINE explicit StagedRows(std::size_t longest_size)
      : longest(longest_size), lines((longest_size + kLine - 1) / kLine) {}

  XSIMD_INLINE Real* row(std::size_t r) { return values + r * lines * kLine; }

  // Returns each column's maximum.
  template <class Element>
  XSIMD_INLINE Line<Real> stage_row(std::size_t r, const ShortRow& source, std::size_t line_count) {
    const std::size_t size = source.logits.size;
    Real* to = values + r * line_count * kLine;
    const Line<Real> highest =
        stage(static_cast<const Element*>(source.logits.data), size, source.taken, to);
    max[r] = highest.max();
    for (std::size_t l = line_count; l * kLine >= size + kLine;) {
      Line<Real>::filled(kMasked<Real>).store(to + --l * kLine);
    }
    return highest;
  }
};

// Calls `kernel(begin, count, longest, Element{}, Real{})` for runs of rows that can be staged
// together. Each pass over a long run hides the latency of the one before.
template <class Kernel>
XSIMD_INLINE void for_runs(const ShortRow* rows, std::size_t count, const Kernel& kernel) {
  std::uint32_t longest = 1;
  for (std::size_t r = 0; r < count; ++r) {
    longest = rows[r].logits.size > longest ? rows[r].logits.size : longest;
  }
  with_types(rows[0].logits, [&]<class Real, class Element>(const Element*, Real) {
    const std::size_t most =
        StagedRows<Real>::kRoom / ((longest + kLine - 1) / kLine * kTile) * kLine;
    for (std::size_t begin = 0; begin < count; begin += most) {
      kernel(begin, lesser(most, count - begin), longest, Element{}, Real{});
    }
  });
}

// The same, with weights in place of the logits. What lies across the lanes is padded with zeros.
template <class Real>
struct WeighedRows : StagedRows<Real> {
  using StagedRows<Real>::kMost;

  alignas(64) Real sums[kMost / kLine][kLine][kLine];  // by sixteen rows, by column, by row
  alignas(64) double inverse_temperature[kMost];
  const std::size_t columns;

  // `note(r, column maxima, maximum)` sees each row before it is weighed.
  template <class Element, class Note>
  XSIMD_INLINE WeighedRows(const ShortRow* rows, std::size_t count, std::size_t longest, Element,
                           const Note& note)
      : StagedRows<Real>(longest), columns(lesser(kLine, longest)) {
    // A row is read a few turns early, so that its maximum is ready when its weights need it.
    constexpr std::size_t kAhead = 3, kPadding = kLanes<Real> < 8 ? 8 : kLanes<Real>;
    const std::size_t lines = this->lines, last_line = (count - 1) / kLine * kLine;
    Line<Real>::filled(0).store(this->max + last_line);
    Line<double>::filled(0).store(inverse_temperature + last_line);
    alignas(64) Real by_row[kMost / kLine][kLine][kLine];
    const Softmax* softmax = rows[0].softmax;
    Weigher<Real> weigher(*softmax, 0);
    // A wide beam's rows come in no order that the processor could foresee.
    const auto prefetch = [&](std::size_t r) {
      const auto* first = static_cast<const Element*>(rows[r].logits.data);
      for (const std::size_t index : {std::size_t{0}, longest / 2, longest - 1})
        __builtin_prefetch(first + index);
    };
    for (std::size_t r = 0; r < lesser(count, kLine); ++r) prefetch(r);
    for (std::size_t next = 0; next < count + kAhead; ++next) {
      if (next + kLine < count) prefetch(next + kLine);
      if (next < count) {
        const auto maxima = this->template stage_row<Element>(next, rows[next], lines);
        note(next, maxima, this->max[next]);
      }
      if (next < kAhead) continue;
      const std::size_t r = next - kAhead;
      if (rows[r].softmax != softmax) weigher = Weigher<Real>(*(softmax = rows[r].softmax), 0);
      inverse_temperature[r] = softmax->inverse_temperature;
      weigher.set_max(Batch<Real>(this->max[r]));
      Real* row = this->values + r * lines * kLine;
      weigh_lines(row, lines, weigher, row).store(by_row[r / kLine][r % kLine]);
    }
    for (std::size_t r = count; r % kPadding != 0; ++r)
      Line<Real>::filled(0).store(by_row[r / kLine][r % kLine]);
    for (std::size_t first = 0; first < count; first += kLine) {
      transpose(by_row[first / kLine], sums[first / kLine],
                lesser(kLine, (count - first + 7) / 8 * 8), columns);
    }
  }

  // For the rows from `first` on.
  XSIMD_INLINE RunningSums<Doubles> column_sums(std::size_t first) const {
    return {columns,
            [&](std::size_t c) { return load_doubles(&sums[first / kLine][c][first % kLine]); }};
  }
};

}  // namespace
}  // namespace sbs
