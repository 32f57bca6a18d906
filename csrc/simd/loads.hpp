// Reads lines of each dtype.
#pragma once

#include "simd/line.hpp"
#include "simd/softmax.hpp"

namespace sbs {
namespace {

enum class Float16 : std::uint16_t {};
enum class BFloat16 : std::uint16_t {};
template <>
constexpr Float16 kMasked<Float16>{0xfc00};
template <>
constexpr BFloat16 kMasked<BFloat16>{0xff80};

// 16-bit words, each moved to the top of a 32-bit lane.
XSIMD_INLINE Batch<std::uint32_t> load_high_words(const void* words) {
#if defined(SBS_ISA_avx512)
  return _mm512_slli_epi32(
      _mm512_cvtepu16_epi32(_mm256_loadu_si256(static_cast<const __m256i*>(words))), 16);
#elif defined(SBS_ISA_avx2)
  return _mm256_slli_epi32(
      _mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(words))), 16);
#elif defined(SBS_ISA_sse2)
  return _mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadu_si64(words));
#else
  return vshll_n_u16(vld1_u16(static_cast<const std::uint16_t*>(words)), 16);
#endif
}

XSIMD_INLINE Batch<double> load(const double* from) { return Batch<double>::load_unaligned(from); }
XSIMD_INLINE Batch<float> load(const float* from) { return Batch<float>::load_unaligned(from); }
XSIMD_INLINE Batch<float> load(const BFloat16* from) {
  return xsimd::bitwise_cast<float>(load_high_words(from));
}
XSIMD_INLINE Batch<float> load(const Float16* from) {
#if defined(SBS_ISA_avx512)
  return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
#elif defined(SBS_ISA_avx2)
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#elif defined(SBS_ISA_sse2)
  const auto bits = load_high_words(from);
  const auto sign = xsimd::bitwise_cast<float>(bits & 0x80000000u);
  const auto rebiased = ((bits & 0x7fff0000u) >> 3) + 0x38000000u;
  const auto normal = xsimd::bitwise_cast<float>(rebiased);
  const auto subnormal = normal + normal - 0x1p-14f;
  const auto not_finite = xsimd::bitwise_cast<float>(rebiased + 0x38000000u);
  return sign | xsimd::select(normal < 0x1p-14f, subnormal,
                              xsimd::select(normal < 0x1p16f, normal, not_finite));
#else
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(reinterpret_cast<const std::uint16_t*>(from))));
#endif
}

template <class Real, class Element>
XSIMD_INLINE Line<Real> load_line(const Element* from) {
  if constexpr (sizeof(Real) == 8 && sizeof(Element) < 8) {
    return widen(load_line<float>(from));
  } else {
    Line<Real> line;
    for (std::size_t p = 0; p < line.kParts; ++p) line.parts[p] = load(from + p * kLanes<Real>);
    return line;
  }
}

// The line at `from`, of which `left` values exist. The rest read as -inf, and are not touched.
template <class Real, class Element>
XSIMD_INLINE Line<Real> load_line(const Element* from, std::size_t left) {
  if (left >= kLine) return load_line<Real>(from);
#if defined(SBS_ISA_avx512)
  if constexpr (sizeof(Real) == 4) {
    const auto present = static_cast<__mmask16>((1u << left) - 1);
    Line<float> line;
    if constexpr (sizeof(Element) == 4) {
      line.parts[0] = _mm512_maskz_loadu_ps(present, from);
    } else {
      Element words[2 * kLine];
      _mm512_storeu_si512(words, _mm512_maskz_loadu_epi16(present, from));
      line = load_line<float>(words);
    }
    line.mask(~std::uint32_t{present});
    return line;
  }
#elif defined(SBS_ISA_avx2)
  if constexpr (sizeof(Real) == 4 && sizeof(Element) == 4) {
    auto line = Line<float>::filled(kMasked<float>);
    for (std::size_t p = 0; p < line.kParts && 8 * p < left; ++p) {
      const auto present = Batch<int>(0, 1, 2, 3, 4, 5, 6, 7) < static_cast<int>(left - 8 * p);
      line.parts[p] = _mm256_blendv_ps(line.parts[p], _mm256_maskload_ps(from + 8 * p, present),
                                       _mm256_castsi256_ps(present));
    }
    return line;
  }
#endif
  Element padded[kLine];
  for (std::size_t i = 0; i < kLine; ++i) padded[i] = i < left ? from[i] : kMasked<Element>;
  return load_line<Real>(padded);
}

// Asks for memory 8 KiB ahead, which halves the time of a scan from main memory.
template <class Element>
XSIMD_INLINE void prefetch_ahead(const Element* line) {
  for (std::size_t byte = 0; byte < kLine * sizeof(Element); byte += 64) {
    __builtin_prefetch(reinterpret_cast<const char*>(line) + 8192 + byte);
  }
}

// Calls `kernel(typed pointer, Real{})`, where Real is the type to compute in.
template <class Kernel>
XSIMD_INLINE auto with_types(Values values, const Kernel& kernel) {
  switch (values.dtype) {
    case DType::float32:
      return kernel(static_cast<const float*>(values.data), float{});
    case DType::float16:
      return kernel(static_cast<const Float16*>(values.data), float{});
    case DType::bfloat16:
      return kernel(static_cast<const BFloat16*>(values.data), float{});
    default:
      return kernel(static_cast<const double*>(values.data), double{});
  }
}

// The same, in doubles when the temperature is too extreme for floats.
template <class Kernel>
XSIMD_INLINE auto with_types(Values values, const Softmax& softmax, const Kernel& kernel) {
  if (softmax.is_moderate()) return with_types(values, kernel);
  return with_types(values, [&](const auto* data, auto) { return kernel(data, double{}); });
}

}  // namespace
}  // namespace sbs
