// What happens to one row between two matmuls. kernels.hpp says what each kernel does.
#pragma once

#include "model/kernels/kernels.hpp"
#include "simd/loads.hpp"

namespace sbs {
namespace {

// Calls `body(at, put)` for each vector of a row. `at(array)` loads that vector, with zeros past
// the end of the row, and `put(array, values)` stores as much of it as there is.
template <class Body>
XSIMD_INLINE void for_vectors(std::size_t size, const Body& body) {
  constexpr std::size_t kStep = kLanes<float>;
  std::size_t i = 0;
  for (; i + kStep <= size; i += kStep) {
    body([i](const float* from) { return load(from + i); },
         [i]<class T>(T* to, const auto& values) {
           std::memcpy(to + i, &values, sizeof(T) * kStep);
         });
  }
  if (const std::size_t left = size - i; left > 0) {
    body(
        [=](const float* from) {
          float padded[kStep] = {};
          std::memcpy(padded, from + i, sizeof(float) * left);
          return load(padded);
        },
        [=]<class T>(T* to, const auto& values) {
          std::memcpy(to + i, &values, sizeof(T) * left);
        });
  }
}

[[gnu::flatten]] void normalize(const float* row, std::size_t size, const float* gain,
                                const float* bias, float epsilon, float* out) {
  const auto mean_of = [&](const float* values, const auto& term) {
    Batch<float> sums(0);
    for_vectors(size, [&](auto at, auto) { sums += term(at(values)); });
    return xsimd::reduce_add(sums) / static_cast<float>(size);
  };
  if (bias) {
    const float mean = mean_of(row, [](auto x) { return x; });
    for_vectors(size, [&](auto at, auto put) { put(out, at(row) - mean); });
    row = out;
  }
  const float scale = 1 / __builtin_sqrtf(mean_of(row, [](auto x) { return x * x; }) + epsilon);
  for_vectors(size, [&](auto at, auto put) {
    const Batch<float> scaled = at(row) * scale * at(gain);
    put(out, bias ? scaled + at(bias) : scaled);
  });
}

// x / (1 + e^-y)
XSIMD_INLINE Batch<float> gated_by(Batch<float> x, Batch<float> y) {
  // Beyond these bounds the result is x or all but 0, and a subnormal on the way would be slow.
  return x / (1.f + xsimd::exp(xsimd::clip(-y, Batch<float>(-30), Batch<float>(60))));
}

[[gnu::flatten]] void activate(Activation kind, const float* row, const float* factors,
                               std::size_t size, float* out) {
  const auto apply = [&](const auto& function) {
    for_vectors(size, [&](auto at, auto put) {
      const Batch<float> values = function(at(row));
      put(out, factors ? values * at(factors) : values);
    });
  };
  switch (kind) {
    case Activation::relu:
      return apply([](Batch<float> x) { return zero_unless(not_below(x, Batch<float>(0)), x); });
    case Activation::silu:
      return apply([](Batch<float> x) { return gated_by(x, x); });
    case Activation::gelu:
      return apply([](Batch<float> x) { return 0.5f * x * (1.f + xsimd::erf(x * 0.70710678f)); });
    case Activation::gelu_tanh:  // 1 + tanh(u) is 2 / (1 + e^-2u)
      return apply(
          [](Batch<float> x) { return gated_by(x, x * (1.59576912f + 0.0713548163f * x * x)); });
  }
}

template <std::size_t kDistance>
struct HasBit {
  static constexpr bool get(std::size_t lane, std::size_t) { return (lane & kDistance) != 0; }
};

// The steps of the transform that pair the lanes of one vector.
template <std::size_t kDistance = 1>
XSIMD_INLINE Batch<float> hadamard_of_lanes(Batch<float> lanes) {
  if constexpr (kDistance == kLanes<float>) {
    return lanes;
  } else {
    constexpr auto upper = xsimd::make_batch_bool_constant<float, HasBit<kDistance>, Arch>();
    const Batch<float> signs = xsimd::select(upper, Batch<float>(-1), Batch<float>(1));
    return hadamard_of_lanes<2 * kDistance>(
        xsimd::fma(lanes, signs, shuffle<Partner<kDistance>>(lanes)));
  }
}

[[gnu::flatten]] void hadamard(const float* row, std::size_t size, float* out) {
  constexpr std::size_t kStep = kLanes<float>, kParts = kHadamardSize / kStep;
  std::size_t i = 0;
  for (; i + kHadamardSize <= size; i += kHadamardSize) {
    Batch<float> parts[kParts];
    for (std::size_t p = 0; p < kParts; ++p)
      parts[p] = hadamard_of_lanes(load(row + i + p * kStep));
#pragma GCC unroll 4
    for (std::size_t distance = 1; distance < kParts; distance *= 2) {
      for (std::size_t p = 0; p < kParts; ++p) {
        if (p & distance) continue;
        const Batch<float> low = parts[p], high = parts[p + distance];
        parts[p] = low + high;
        parts[p + distance] = low - high;
      }
    }
    for (std::size_t p = 0; p < kParts; ++p)
      (parts[p] * 0.125f).store_unaligned(out + i + p * kStep);
  }
  for (; i < size; ++i) out[i] = row[i];
}

// Adding this rounds a number to an integer, and leaves that in the low bits.
constexpr float kRounder = 0x1.8p23f;

// The low byte of each lane, at the start of the result. GCC 12 would take them out one by one.
XSIMD_INLINE auto low_bytes(Batch<float> lanes) {
  const auto words = xsimd::bitwise_cast<std::uint32_t>(lanes);
#if defined(SBS_ISA_avx512)
  return _mm512_cvtepi32_epi8(words);
#elif defined(SBS_ISA_avx2)
  const __m256i bytes = _mm256_shuffle_epi8(words, _mm256_set1_epi32(0x0c080400));
  return _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1));
#elif defined(SBS_ISA_sse2)
  const __m128i halves = _mm_packs_epi32(words & 255, words & 255);
  return _mm_packus_epi16(halves, halves);
#else
  return vmovn_u16(vcombine_u16(vmovn_u32(words), vmovn_u32(words)));
#endif
}

[[gnu::flatten]] float quantize(const float* row, std::size_t size, bool is_positive,
                                bool as_signed, std::uint8_t* levels) {
  Batch<float> peaks(0), faults(0);
  for_vectors(size, [&](auto at, auto) {
    const Batch<float> values = at(row);
    peaks = xsimd::max(peaks, xsimd::abs(values));
    faults += values - values;  // NaN unless they are finite
  });
  const float peak = xsimd::reduce_max(peaks), steps = is_positive ? 255 : 127;
  const float inverse = peak > 1e-30f ? steps / peak : 0;
  const float rounder = kRounder + ((is_positive ? 0 : 128) - (as_signed ? 128 : 0));
  for_vectors(size,
              [&](auto at, auto put) { put(levels, low_bytes(at(row) * inverse + rounder)); });
  return peak / steps + xsimd::reduce_add(faults);
}

}  // namespace
}  // namespace sbs
