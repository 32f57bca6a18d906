// Kernels that read a row through its edits and what is excluded. kernels.hpp says what each one
// does.
#pragma once

#include "simd/search/tile_kernels.hpp"

namespace sbs {
namespace {

// Whether all of a tile's values are excluded, and whether any is.
struct Exclusions {
  bool all, any;

  XSIMD_INLINE explicit Exclusions(ExcludedLines excluded) {
    std::uint64_t words[4];
    std::memcpy(words, excluded, sizeof words);
    all = ~(words[0] & words[1] & words[2] & words[3]) == 0;
    any = (words[0] | words[1] | words[2] | words[3]) != 0;
  }
};

// As `read_tile`, but the maximum and the copy leave out excluded values.
template <class Real, class Element>
XSIMD_INLINE Batch<Real> read_excluding(const Element* from, ExcludedLines excluded, Real least,
                                        Real* to) {
  Line<Real> highest[2] = {Line<Real>::filled(least), Line<Real>::filled(least)};
  SBS_UNROLL_LINES
  for (std::size_t l = 0; l < kLine; ++l) {
    prefetch_ahead(from + l * kLine);
    auto line = load_line<Real>(from + l * kLine);
    line.mask_by(excluded + l);
    line.store(to + l * kLine);
    highest[l % 2].raise_to(line);
  }
  highest[0].raise_to(highest[1]);
  return highest[0].max_everywhere();
}

// Whole tiles, each read a turn early as in `scan`.
template <class Real, class Element>
[[gnu::noinline]] void scan_tiles(const Element* data, std::size_t count, ExcludedLines excluded,
                                  const Softmax& softmax, double* maxima, double* sums) {
  Weigher<Real> weigher(softmax, 0);
  alignas(64) Real rooms[2][kTile];
  const Real* next = nullptr;
  Batch<Real> next_max(0);
  for (std::size_t t = 0; t <= count; ++t) {
    const Real* const tile = next;
    weigher.set_max(next_max);
    if (t > 0) maxima[t - 1] = next_max.first();
    if (t < count) {
      Real* const room = rooms[t % 2];
      next = room;
      if (const Exclusions exclusions(excluded); exclusions.any) {
        const auto least = static_cast<Real>(maxima[t]);
        next_max =
            exclusions.all ? Batch<Real>(least) : read_excluding(data, excluded, least, room);
        if (exclusions.all) next = nullptr;
      } else {
        next_max = read_tile(data, room);
        if constexpr (std::is_same_v<Element, Real>) next = data;
      }
      data += kTile;
      excluded += kLine;
    }
    if (t > 0) sums[t - 1] = tile ? tile_sum(tile, kLine, weigher) : 0;
  }
}

void scan_excluding(Values row, ExcludedLines excluded, const Softmax& softmax, double* maxima,
                    double* sums) {
  with_types(row, softmax, [&]<class Real>(const auto* data, Real) {
    const std::size_t whole = row.size / kTile, rest = row.size % kTile;
    scan_tiles<Real>(data, whole, excluded, softmax, maxima, sums);
    if (rest == 0) return;
    data += whole * kTile;
    for (std::size_t i = 0; i < rest; i += kLine) prefetch_ahead(data + i);
    const StagedTile<Real> tile(data, rest, excluded + whole * kLine);
    if (!(tile.max <= maxima[whole])) maxima[whole] = tile.max;
    const Weigher<Real> weigher(softmax, static_cast<Real>(maxima[whole]));
    sums[whole] = tile_sum(tile.values, tile.lines, weigher);
  });
}

void add_edits(const Edit* edits, std::size_t count, const Softmax& softmax, const double* maxima,
               double* sums) {
  constexpr std::size_t kTogether = 256;
  Weigher<double> weigher(softmax, 0);
  alignas(64) double values[kTogether + kLine], tops[kTogether + kLine];
  for (const Edit* const end = edits + count; edits < end; edits += count) {
    count = lesser<std::size_t>(kTogether, end - edits);
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = edits[i].value;
      tops[i] = maxima[edits[i].index / kTile];
    }
    for (double* each : {values, tops}) Line<double>::filled(0).store(each + count);
    for (std::size_t i = 0; i < count; i += kLanes<double>) {
      weigher.set_max(load(tops + i));
      weigher(load(values + i)).store_aligned(values + i);
    }
    for (std::size_t i = 0; i < count; ++i) sums[edits[i].index / kTile] += values[i];
  }
}

Values apply_edits(const EditedValues& given, void* out) {
  const EditedValues row = given;
  return with_types(row.values, [&]<class Real>(const auto* data, Real) {
    for (std::size_t t = 0; t * kTile < row.values.size; ++t) {
      const std::size_t size = lesser(kTile, row.values.size - t * kTile);
      const ExcludedLines excluded = row.excluded ? row.excluded + t * kLine : nullptr;
      Real* to = static_cast<Real*>(out) + t * kTile;
      stage(data + t * kTile, size, (size + kLine - 1) / kLine, excluded, to);
      if (!row.first_edits) continue;
      for (std::uint32_t i = row.first_edits[t]; i != Edit::kNone; i = row.edits[i].next) {
        const std::size_t at = row.edits[i].index % kTile;
        if (!(excluded && excluded[at / kLine] >> at % kLine & 1))
          to[at] = static_cast<Real>(row.edits[i].value);
      }
    }
    return Values(out, row.values.size, kDType<Real>);
  });
}

}  // namespace
}  // namespace sbs
