// Packs the chosen columns of a line together.
#pragma once

#include "simd/line.hpp"

namespace sbs {
namespace {

// The positions of each byte's set bits, lowest first.
struct SetBits {
  std::uint8_t positions[256][8];

  consteval SetBits() : positions{} {
    for (int byte = 0; byte < 256; ++byte) {
      for (std::uint8_t bit = 0, count = 0; bit < 8; ++bit) {
        if (byte >> bit & 1) positions[byte][count++] = bit;
      }
    }
  }
};

// Appends the columns of `line` that are set in `columns`. It may write a whole line.
template <class Real>
XSIMD_INLINE std::size_t append_columns(const Line<Real>& line, std::uint32_t columns, Real* to) {
#if defined(SBS_ISA_avx512)
  if constexpr (sizeof(Real) == 4) {
    const __m512 values = xsimd::bitwise_cast<float>(line.parts[0]);
    // The zeroing form waits for its output register on Zen.
    _mm512_storeu_ps(to, _mm512_mask_compress_ps(values, static_cast<__mmask16>(columns), values));
    return __builtin_popcount(columns);
  }
#elif defined(SBS_ISA_avx2)
  if constexpr (sizeof(Real) == 4) {
    static constexpr SetBits kSetBits;
    std::size_t count = 0;
    for (const Batch<Real>& part : line.parts) {
      const __m256i lanes =
          _mm256_cvtepu8_epi32(_mm_loadu_si64(kSetBits.positions[columns & 0xff]));
      _mm256_storeu_ps(reinterpret_cast<float*>(to + count),
                       _mm256_permutevar8x32_ps(xsimd::bitwise_cast<float>(part), lanes));
      count += __builtin_popcount(columns & 0xff);
      columns >>= 8;
    }
    return count;
  }
#endif
  Real values[kLine];
  line.store(values);
  std::size_t count = 0;
  for (; columns; columns &= columns - 1) to[count++] = values[lowest_bit(columns)];
  return count;
}

XSIMD_INLINE Line<std::uint32_t> counting_from(std::uint32_t first) {
  static constexpr std::uint32_t kColumns[kLine] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                    8, 9, 10, 11, 12, 13, 14, 15};
  Line<std::uint32_t> numbers;
  for (std::size_t p = 0; p < numbers.kParts; ++p) {
    numbers.parts[p] =
        Batch<std::uint32_t>::load_unaligned(kColumns + p * kLanes<std::uint32_t>) + first;
  }
  return numbers;
}

}  // namespace
}  // namespace sbs
