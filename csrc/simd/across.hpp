// Puts sixteen rows in the lanes, so that what each would do by itself is done for all at once.
#pragma once

#include <utility>

#include "simd/loads.hpp"

namespace sbs {
namespace {

// Takes the first or the second block of every pair of blocks, from a and b in turns.
// xsimd::shuffle mistakes some of these patterns for a zip.
template <std::size_t kBlock, std::size_t kSecond, class Real, std::size_t... kLane>
XSIMD_INLINE Batch<Real> interleave(Batch<Real> a, Batch<Real> b, std::index_sequence<kLane...>) {
  constexpr auto source = [](std::size_t lane) {
    return (lane & kBlock ? kLanes<Real> + lane - kBlock : lane) + kSecond * kBlock;
  };
#if defined(__clang__)
  return __builtin_shufflevector(a.data, b.data, source(kLane)...);
#else
  using Indices [[gnu::vector_size(sizeof a)]] = xsimd::as_integer_t<Real>;
  return __builtin_shuffle(a.data, b.data, Indices{source(kLane)...});
#endif
}

template <std::size_t kBlock = 1, class Real>
XSIMD_INLINE void transpose_square(Batch<Real> (&square)[kLanes<Real>]) {
  if constexpr (kBlock < kLanes<Real>) {
    constexpr std::make_index_sequence<kLanes<Real>> lanes;
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kLanes<Real>; ++i) {
      if (i & kBlock) continue;
      const Batch<Real> a = square[i], b = square[i + kBlock];
      square[i] = interleave<kBlock, 0>(a, b, lanes);
      square[i + kBlock] = interleave<kBlock, 1>(a, b, lanes);
    }
    transpose_square<2 * kBlock>(square);
  }
}

// Sets to[c][r] to from[r][c], for at least the first `rows` rows and `columns` columns.
template <class Real>
XSIMD_INLINE void transpose(const Real (&from)[kLine][kLine], Real (&to)[kLine][kLine],
                            std::size_t rows = kLine, std::size_t columns = kLine) {
  constexpr std::size_t kSide = kLanes<Real>;
  for (std::size_t r = 0; r < rows; r += kSide) {
    for (std::size_t c = 0; c < columns; c += kSide) {
      Batch<Real> square[kSide];
#pragma GCC unroll 16
      for (std::size_t i = 0; i < kSide; ++i) square[i] = load(&from[r + i][c]);
      transpose_square(square);
#pragma GCC unroll 16
      for (std::size_t i = 0; i < kSide; ++i) square[i].store_unaligned(&to[c + i][r]);
    }
  }
}

}  // namespace
}  // namespace sbs
