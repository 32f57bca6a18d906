// Compiled once for each instruction set that multiplies bytes in its own way. All of them are
// exact, so they give the same bits. A weight is never -128.
#if defined(__aarch64__)
#include <arm_neon.h>
#else
#include <immintrin.h>
#endif

#include "model/kernels/tiled_matmul.hpp"

namespace sbs {
namespace {

#if defined(SBS_ISA_avx512vnni)
constexpr std::size_t kVectorBytes = 64;
#elif defined(SBS_ISA_avxvnni) || defined(SBS_ISA_avx2)
constexpr std::size_t kVectorBytes = 32;
#else
constexpr std::size_t kVectorBytes = 16;
#endif

typedef std::int32_t Words __attribute__((vector_size(kVectorBytes)));

template <std::size_t kTileVectors, std::size_t kTileRows, bool kIsSigned>
struct ByteStep {
  using Sum = Words;
  typedef float Floats __attribute__((vector_size(kVectorBytes)));
  static constexpr std::size_t kVectors = kTileVectors, kRows = kTileRows, kWeightBytes = 4;
  static constexpr bool kHasSignedLevels = kIsSigned;

  static Words load(const std::byte* weights) { return read<Words>(weights); }
  static Words broadcast(const std::byte* row) { return Words{} + read<std::int32_t>(row); }
};

#if defined(SBS_ISA_avx512vnni)
struct Step : ByteStep<2, 12, false> {
  static Sum add(Sum sum, Words row, Words weights) {
    return Sum(_mm512_dpbusd_epi32(__m512i(sum), __m512i(row), __m512i(weights)));
  }
};
#elif defined(SBS_ISA_avxvnni)
struct Step : ByteStep<3, 4, false> {
  static Sum add(Sum sum, Words row, Words weights) {
    return Sum(_mm256_dpbusd_avx_epi32(__m256i(sum), __m256i(row), __m256i(weights)));
  }
};
#elif defined(SBS_ISA_avx2)
// A pair of products with unsigned levels would saturate 16 bits, so a weight's size meets a level
// that has taken its sign. Flipping the level's bits is faster than negating it, and errs by the
// same amount for every row, which the starting sums cancel.
struct Step : ByteStep<2, 4, true> {
  struct Weights {
    __m256i sizes, signs;
  };
  static Weights load(const std::byte* from) {
    const auto weights = read<__m256i>(from);
    return {_mm256_abs_epi8(weights), _mm256_cmpgt_epi8(__m256i{}, weights)};
  }
  static Sum add(Sum sum, Words row, Weights weights) {
    const __m256i pairs = _mm256_maddubs_epi16(weights.sizes, __m256i(row) ^ weights.signs);
    return sum + Sum(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  }
};
#elif defined(SBS_ISA_sse2)
struct Step : ByteStep<2, 4, true> {
  static __m128i odd_bytes(Words bytes) { return _mm_srai_epi16(__m128i(bytes), 8); }
  static __m128i even_bytes(Words bytes) {
    return _mm_srai_epi16(_mm_slli_epi16(__m128i(bytes), 8), 8);
  }
  static Sum add(Sum sum, Words row, Words weights) {
    return sum + (Sum(_mm_madd_epi16(even_bytes(row), even_bytes(weights))) +
                  Sum(_mm_madd_epi16(odd_bytes(row), odd_bytes(weights))));
  }
};
#elif defined(SBS_ISA_neondot)
struct Step : ByteStep<4, 5, true> {
  static Sum add(Sum sum, Words row, Words weights) {
    return Sum(vdotq_s32(int32x4_t(sum), int8x16_t(row), int8x16_t(weights)));
  }
};
#else
struct Step : ByteStep<4, 4, true> {
  static Sum add(Sum sum, Words row, Words weights) {
    const int8x16_t a = int8x16_t(row), b = int8x16_t(weights);
    const int16x8_t pairs =
        vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    return Sum(vpadalq_s16(int32x4_t(sum), pairs));
  }
};
#endif

}  // namespace

extern const MatmulKernel SBS_KERNELS = matmul_kernel<Step>(SBS_ISA_NAME, Step::kHasSignedLevels);

}  // namespace sbs
