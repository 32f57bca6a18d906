// Weighs up to sixteen short rows, and turns their column sums to lie across the lanes.
#pragma once

#include "simd/across.hpp"
#include "simd/short_rows.hpp"
#include "simd/tile.hpp"

namespace sbs {
namespace {

using Doubles = Batch<double>;

template <class Real>
XSIMD_INLINE Doubles load_doubles(const Real* from) {
  return Doubles::load_unaligned(from);
}

// Calls `kernel(begin, count, Element{}, Real{})` for each run of up to sixteen rows.
template <class Kernel>
XSIMD_INLINE void for_sixteens(const ShortRow* rows, std::size_t count, const Kernel& kernel) {
  with_types(rows[0].logits, [&]<class Real, class Element>(const Element*, Real) {
    for (std::size_t begin = 0; begin < count; begin += kLine) {
      kernel(begin, lesser(kLine, count - begin), Element{}, Real{});
    }
  });
}

// Rows converted to Real, and padded with -inf to the lines of the longest.
template <class Real>
struct StagedRows {
  alignas(64) Real values[kLine * kTile];
  alignas(64) Real column_maxima[kLine][kLine];
  alignas(64) Real max[kLine];
  std::size_t longest = 0, lines;

  template <class Element>
  XSIMD_INLINE StagedRows(const ShortRow* rows, std::size_t count, Element) {
    for (std::size_t r = 0; r < count; ++r) {
      longest = rows[r].logits.size > longest ? rows[r].logits.size : longest;
    }
    lines = (longest + kLine - 1) / kLine;
    Line<Real>::filled(0).store(max);
    for (std::size_t r = 0; r < count; ++r) {
      const std::size_t size = rows[r].logits.size;
      const auto* from = static_cast<const Element*>(rows[r].logits.data);
      const Line<Real> highest = stage(from, size, rows[r].taken, row(r));
      highest.store(column_maxima[r]);
      max[r] = highest.max();
      for (std::size_t l = lines; l * kLine >= size + kLine;) {
        Line<Real>::filled(kMasked<Real>).store(row(r) + --l * kLine);
      }
    }
  }

  XSIMD_INLINE Real* row(std::size_t r) { return values + r * lines * kLine; }
};

// The same, with weights in place of the logits.
template <class Real>
struct WeighedRows : StagedRows<Real> {
  alignas(64) Real sums[kLine][kLine];  // by column, then by row
  alignas(64) double inverse_temperature[kLine];
  std::size_t columns;

  template <class Element>
  XSIMD_INLINE WeighedRows(const ShortRow* rows, std::size_t count, Element)
      : StagedRows<Real>(rows, count, Element{}), columns(lesser(kLine, this->longest)) {
    alignas(64) Real by_row[kLine][kLine];
    Line<double>::filled(1).store(inverse_temperature);
    const Softmax* softmax = rows[0].softmax;
    Weigher<Real> weigher(*softmax, 0);
    for (std::size_t r = 0; r < count; ++r) {
      if (rows[r].softmax != softmax) weigher = Weigher<Real>(*(softmax = rows[r].softmax), 0);
      inverse_temperature[r] = softmax->inverse_temperature;
      weigher.set_max(Batch<Real>(this->max[r]));
      weigh_lines(this->row(r), this->lines, weigher, this->row(r)).store(by_row[r]);
    }
    for (std::size_t r = count; r % kLanes<Real> != 0; ++r) Line<Real>::filled(0).store(by_row[r]);
    transpose(by_row, sums, count, columns);
  }

  // For the rows from `first` on.
  XSIMD_INLINE RunningSums<Doubles> column_sums(std::size_t first) const {
    return {columns, [&](std::size_t c) { return load_doubles(&sums[c][first]); }};
  }
};

}  // namespace
}  // namespace sbs
