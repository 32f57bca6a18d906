// Weighs short rows, and turns their column sums to lie across the lanes.
#pragma once

#include "simd/across.hpp"
#include "simd/search/short_rows.hpp"
#include "simd/search/tile.hpp"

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

// How far logits are below their row's maximum, in nats; -inf for masks. It never falls as a logit
// rises, so a column's maximum stands for the column.
template <class Real>
XSIMD_INLINE Line<float> gaps_of(const Line<Real>& logits, Real max, Batch<Real> floor,
                                 Real scale) {
  constexpr Real kLowest = std::numeric_limits<Real>::lowest();
  return narrow(logits.map([&](auto part) {
    // A difference that overflows must stay above the true one, which the scale may narrow.
    const auto gap = xsimd::max(part - max, Batch<Real>(kLowest)) * scale;
    return xsimd::select(part >= floor, xsimd::max(gap, Batch<Real>(kWidestGap)),
                         Batch<Real>(kMasked<Real>));
  }));
}

// As many rows as are staged together. Each pass over a long run hides the latency of the last.
struct Run {
  static constexpr std::size_t kMaxRows = Streams::kMaxRows, kRoom = kLine * kTile;

  const ShortRow* rows;
  std::size_t begin, count;    // among the call's rows
  std::size_t longest, lines;  // to which the others are padded with -inf
  bool is_uniform;             // all have one size, and nothing excluded

  XSIMD_INLINE std::size_t padded_count() const { return (count + 7) / 8 * 8; }
};

// Calls `kernel(run, Element{}, Real{})` for runs that cover the rows.
template <class Kernel>
XSIMD_INLINE void for_runs(const ShortRow* rows, std::size_t count, const Kernel& kernel) {
  std::uint32_t longest = 1;
  std::uintptr_t irregular = 0;
  for (std::size_t r = 0; r < count; ++r) {
    longest = rows[r].logits.size > longest ? rows[r].logits.size : longest;
    irregular |= reinterpret_cast<std::uintptr_t>(rows[r].excluded) |
                 (rows[r].logits.size ^ rows[0].logits.size);
  }
  const std::size_t lines = (longest + kLine - 1) / kLine,
                    most = Run::kRoom / (lines * kTile) * kLine;
  with_types(rows[0].logits, [&]<class Real, class Element>(const Element*, Real) {
    for (std::size_t begin = 0; begin < count; begin += most) {
      kernel(Run{rows + begin, begin, lesser(most, count - begin), longest, lines, !irregular},
             Element{}, Real{});
    }
  });
}

// Pads a staged row to the run's lines, and returns each column's maximum.
template <class Real, class Element>
XSIMD_INLINE Line<Real> stage_row(const ShortRow& row, std::size_t lines, Real* to) {
  const std::size_t own_lines = (row.logits.size + kLine - 1) / kLine;
  for (std::size_t l = own_lines; l < lines; ++l)
    Line<Real>::filled(kMasked<Real>).store(to + l * kLine);
  return stage(static_cast<const Element*>(row.logits.data), row.logits.size, own_lines,
               row.excluded, to);
}

// What lies across the lanes is padded with zeros.
template <class Real>
class WeighedRows {
 public:
  alignas(64) Real weights[Run::kRoom];  // row after row
  alignas(64) Real max[Run::kMaxRows];
  alignas(64) double inverse_temperature[Run::kMaxRows];

  // `gaps`, unless it is null, gets a line for each row: those of its columns' maxima.
  template <class Element>
  [[gnu::noinline, gnu::flatten]] WeighedRows(const Run& run, Element, float* gaps)
      : columns_(lesser(kLine, run.longest)) {
    const std::size_t count = run.count, last_line = (count - 1) / kLine * kLine;
    Line<Real>::filled(0).store(max + last_line);
    Line<double>::filled(0).store(inverse_temperature + last_line);
    alignas(64) Real by_row[Run::kMaxRows / kLine][kLine][kLine];
    for (std::size_t r = count; r < last_line + kLine; ++r)
      Line<Real>::filled(0).store(by_row[r / kLine][r % kLine]);
    weigh<Element, std::is_same_v<Element, float> ? kMaxUnrolled : 0>(run, gaps, by_row);
    for (std::size_t first = 0; first < count; first += kLine) {
      transpose(by_row[first / kLine], sums_[first / kLine],
                lesser(kLine, run.padded_count() - first), columns_);
    }
  }

  // Calls `use(the running sums of the columns)`, for the rows from `first` on.
  template <class Use>
  XSIMD_INLINE void with_column_sums(std::size_t first, const Use& use) const {
    const auto sum = [&](std::size_t c) {
      return load_doubles(&sums_[first / kLine][c][first % kLine]);
    };
    // The usual count is a constant, so that the sums can stay in registers.
    columns_ == kLine ? use(RunningSums<Doubles>(kLine, sum))
                      : use(RunningSums<Doubles>(columns_, sum));
  }

 private:
  // Loops over so few lines cost as much as the work in them.
  static constexpr std::size_t kMaxUnrolled = kUnrollsLines ? 8 : 0;

  // Rows of any kind have 0 for kLines.
  template <class Element, std::size_t kLines>
  XSIMD_INLINE void weigh(const Run run, float* gaps, Real (*by_row)[kLine][kLine]) {
    if constexpr (kLines > 0) {
      if (!run.is_uniform || run.lines != kLines)
        return weigh<Element, kLines - 1>(run, gaps, by_row);
    }
    const std::size_t lines = kLines > 0 ? kLines : run.lines;
    const ShortRow* rows = run.rows;
    // A wide beam's rows come in no order that the processor could foresee.
    const auto prefetch = [&](std::size_t r) {
      const auto* first = static_cast<const Element*>(rows[r].logits.data);
      __builtin_prefetch(first);
      __builtin_prefetch(first + run.longest - 1);
    };
    alignas(64) Real maxima[kAhead + 1][kLine];  // of the columns
    const auto read = [&](std::size_t r) {
      if (r + kLine < run.count) prefetch(r + kLine);
      Real* to = weights + r * lines * kLine;
      const auto* from = static_cast<const Element*>(rows[r].logits.data);
      const Line<Real> highest = kLines > 0 ? stage(from, run.longest, kLines, nullptr, to)
                                            : stage_row<Real, Element>(rows[r], lines, to);
      max[r] = highest.max();
      if (gaps) highest.store(maxima[r % (kAhead + 1)]);
    };
    for (std::size_t r = 0; r < lesser(run.count, kLine); ++r) prefetch(r);
    for (std::size_t r = 0; r < lesser(run.count, kAhead); ++r) read(r);
    const Softmax* softmax = rows[0].softmax;
    Weigher<Real> weigher(*softmax, 0);
    for (std::size_t r = 0; r < run.count; ++r) {
      if (r + kAhead < run.count) read(r + kAhead);
      if (rows[r].softmax != softmax) [[unlikely]]
        weigher = Weigher<Real>(*(softmax = rows[r].softmax), 0);
      inverse_temperature[r] = softmax->inverse_temperature;
      weigher.set_max(Batch<Real>(max[r]));
      Real* row = weights + r * lines * kLine;
      weigh_lines(row, lines, weigher, row).store(by_row[r / kLine][r % kLine]);
      if (!gaps) continue;
      const auto scale = static_cast<Real>(softmax->inverse_temperature);
      gaps_of(load_line<Real>(maxima[r % (kAhead + 1)]), max[r], weigher.floor(), scale)
          .store(gaps + r * kLine);
    }
  }

  // A row is read this many turns early, so that its maximum is ready when its weights need it.
  static constexpr std::size_t kAhead = 3;

  alignas(
      64) Real sums_[Run::kMaxRows / kLine][kLine][kLine];  // by sixteen rows, by column, by row
  const std::size_t columns_;
};

}  // namespace
}  // namespace sbs
