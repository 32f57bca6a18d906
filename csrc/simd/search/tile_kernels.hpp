// Kernels that sum and weigh tiles. kernels.hpp says what each one does.
#pragma once

#include "simd/search/tile.hpp"

namespace sbs {
namespace {

// A tile converted to Real, with what is missing or excluded set to -inf.
template <class Real>
struct StagedTile {
  alignas(64) Real values[kTile];
  std::size_t lines;
  Real max;

  template <class Element>
  XSIMD_INLINE StagedTile(const Element* from, std::size_t size, ExcludedLines excluded)
      : lines((size + kLine - 1) / kLine), max(stage(from, size, lines, excluded, values).max()) {}

  XSIMD_INLINE Line<Real> line(std::size_t l) const { return load_line<Real>(values + l * kLine); }
};

// A whole tile's maximum, in every lane. Types other than Real are converted on the way.
template <class Real, class Element>
XSIMD_INLINE Batch<Real> read_tile(const Element* from, [[maybe_unused]] Real* converted) {
  Line<Real> highest[2];
  SBS_UNROLL_LINES
  for (std::size_t l = 0; l < kLine; ++l) {
    prefetch_ahead(from + l * kLine);
    const auto line = load_line<Real>(from + l * kLine);
    if constexpr (!std::is_same_v<Element, Real>) line.store(converted + l * kLine);
    if (l < 2) {
      highest[l] = line;
    } else {
      highest[l % 2].raise_to(line);
    }
  }
  highest[0].raise_to(highest[1]);
  return highest[0].max_everywhere();
}

template <class Real>
XSIMD_INLINE Real tile_sum(const Real* tile, std::size_t lines, const Weigher<Real>& weigher) {
  auto sums = Line<Real>::filled(0), odd_sums = sums;
  if (weigher.masks_everything()) {  // Only a NaN can make the sum other than 0.
    for (std::size_t l = 0; l < lines; ++l) {
      sums += load_line<Real>(tile + l * kLine).map([](auto part) {
        return zero_unless(xsimd::isnan(part), part);
      });
    }
    return sums.sum();
  }
  SBS_UNROLL_LINES
  for (std::size_t l = 0; l < lines; ++l) {
    const bool own_chain = sums.kParts == 1 && l % 2 == 1;  // one register's additions would wait
    weigher.add_weights(load_line<Real>(tile + l * kLine), own_chain ? odd_sums : sums);
  }
  sums += odd_sums;
  return sums.sum();
}

void scan(Values row, const Softmax& softmax, double* maxima, double* sums) {
  with_types(row, softmax, [=]<class Real, class Element>(const Element* data, Real) {
    Weigher<Real> weigher(softmax, 0);
    const std::size_t whole = row.size / kTile;
    // Each tile is read a turn early, so that its maximum is ready when its sum needs it.
    alignas(64) Real converted[2][kTile];
    Batch<Real> next_max = whole > 0 ? read_tile(data, converted[0]) : Batch<Real>(0);
    for (std::size_t t = 0; t < whole; ++t) {
      const Element* source = data + t * kTile;
      weigher.set_max(next_max);
      maxima[t] = next_max.first();
      if (t + 1 < whole) next_max = read_tile(source + kTile, converted[(t + 1) % 2]);
      const Real* tile = converted[t % 2];
      if constexpr (std::is_same_v<Element, Real>) tile = source;
      sums[t] = tile_sum(tile, kLine, weigher);
    }
    if (const std::size_t rest = row.size % kTile) {
      const Element* source = data + whole * kTile;
      for (std::size_t i = 0; i < rest; i += kLine) prefetch_ahead(source + i);
      const StagedTile<Real> tile(source, rest, nullptr);
      weigher.set_max(tile.max);
      maxima[whole] = tile.max;
      sums[whole] = tile_sum(tile.values, tile.lines, weigher);
    }
  });
}

double rescale(const double* maxima, const double* sums, std::size_t count, const Softmax& softmax,
               double* weights) {
  auto highest = Line<double>::filled(kMasked<double>);
  for (std::size_t i = 0; i < count; i += kLine) highest.raise_to(load_line<double>(maxima + i));
  const double max = highest.max();
  const Weigher<double> weigher(softmax, max, kTileReach);
  for (std::size_t i = 0; i < count; i += kLanes<double>) {
    (weigher(load(maxima + i)) * load(sums + i)).store_unaligned(weights + i);
  }
  return max;
}

XSIMD_INLINE RunningSums<double> column_sums(const TileWeights& tile) {
  return {lesser(kLine, tile.size), [&](std::size_t c) { return tile.columns[c]; }};
}

template <class Real>
XSIMD_INLINE void store_sums(const Line<Real>& columns, TileWeights& tile) {
  widen(columns).store(tile.columns);
  tile.sum = column_sums(tile).total();
}

[[gnu::flatten]] void weigh(Values values, ExcludedLines excluded, const Softmax& softmax,
                            TileWeights& out) {
  with_types(values, softmax, [&]<class Real>(const auto* data, Real) {
    const StagedTile<Real> tile(data, values.size, excluded);
    const Weigher<Real> weigher(softmax, tile.max);
    out.size = values.size;
    store_sums(weigh_lines(tile.values, tile.lines, weigher, reinterpret_cast<Real*>(out.weights)),
               out);
    out.max = tile.max;
    out.lines = tile.lines;
    out.dtype = kDType<Real>;
  });
}

// Calls `kernel` with the tile's weights in their type.
template <class Kernel>
XSIMD_INLINE auto with_weights(TileWeights& tile, const Kernel& kernel) {
  if (tile.dtype == DType::float32) return kernel(reinterpret_cast<float*>(tile.weights));
  return kernel(reinterpret_cast<double*>(tile.weights));
}

void drop(TileWeights& tile, std::size_t position) {
  with_weights(tile, [&]<class Real>(Real* weights) {
    Real* changed = weights + position / kLine * kLine;
    auto line = load_line<Real>(changed);
    line.set(1u << position % kLine, 0);
    line.store(changed);
    auto columns = Line<Real>::filled(0);
    for (std::size_t l = 0; l < tile.lines; ++l) columns += load_line<Real>(weights + l * kLine);
    store_sums(columns, tile);
  });
}

std::size_t choose(const double* weights, double uniform) {
  const auto line = load_line<double>(weights);
  const auto sums = line.running_sums();
  const auto target = sums.last() * uniform;
  // Rounding can set running sums a little out of order, so weights of 0 are ruled out by name.
  const std::uint32_t possible = line.where([](auto part) { return part > 0; });
  const std::uint32_t beyond = sums.where([&](auto part) { return part > target; }) & possible;
  return beyond ? lowest_bit(beyond) : 31 - __builtin_clz(possible | 1);
}

std::size_t pick(TileWeights& tile, double for_column, double for_line) {
  const std::size_t column = column_sums(tile).pick(for_column);
  return with_weights(tile, [&](const auto* weights) {
    const auto weight = [&](std::size_t l) { return weights[l * kLine + column]; };
    return RunningSums<double>(tile.lines, weight).pick(for_line) * kLine + column;
  });
}

TileBest best(Values values, ExcludedLines excluded) {
  return with_types(values, [&]<class Real>(const auto* data, Real) {
    const StagedTile<Real> tile(data, values.size, excluded);
    const Batch<Real> max(tile.max);
    std::uint32_t position = 0;
    for (std::size_t l = tile.lines; l-- > 0;) {  // no early exit: it would be mispredicted
      const std::uint32_t columns = tile.line(l).where([&](auto part) { return part == max; });
      const auto first = static_cast<std::uint32_t>(l * kLine) + lowest_bit(columns | 1u << kLine);
      position = columns ? first : position;
    }
    auto others = Line<Real>::filled(kMasked<Real>);
    for (std::size_t l = 0; l < tile.lines; ++l) {
      auto line = tile.line(l);
      line.mask(std::uint32_t{l == position / kLine} << position % kLine);
      others.raise_to(line);
    }
    return TileBest{position, others.max()};
  });
}

}  // namespace
}  // namespace sbs
