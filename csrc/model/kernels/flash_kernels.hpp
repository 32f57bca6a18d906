// What flash attention does around its two matmuls. kernels.hpp says what each kernel does.
#pragma once

#include "model/kernels/attention_kernels.hpp"
#include "model/kernels/row_kernels.hpp"

namespace sbs {
namespace {

[[gnu::flatten]] void widen_heads(const HeadList& heads, float* out) {
  with_stored_type(heads.dtype, [&]<class Element>(Element) {
    for (std::size_t k = 0; k < heads.count; ++k, out += heads.size) {
      const Element* head = head_at<Element>(heads, k);
      for (std::size_t i = 0; i < heads.size; i += kWidth) load(head + i).store_unaligned(out + i);
    }
  });
}

[[gnu::flatten]] void center_heads(float* heads, std::size_t count, std::size_t size, float* mean) {
  for (std::size_t i = 0; i < size; i += kWidth) {
    Batch<float> sum(0);
    for (std::size_t k = 0; k < count; ++k) sum += load(heads + k * size + i);
    sum /= static_cast<float>(count);
    sum.store_unaligned(mean + i);
    for (std::size_t k = 0; k < count; ++k)
      (load(heads + k * size + i) - sum).store_unaligned(heads + k * size + i);
  }
}

[[gnu::flatten]] void quantize_columns(const float* heads, std::size_t count, std::size_t size,
                                       std::int32_t* steps, float* scales) {
  for (std::size_t i = 0; i < size; i += kWidth) {
    Batch<float> peaks(1e-30f), faults(0);
    for (std::size_t k = 0; k < count; ++k) {
      const Batch<float> values = load(heads + k * size + i);
      peaks = xsimd::max(peaks, xsimd::abs(values));
      faults += values - values;  // NaN unless they are finite
    }
    (peaks / 127.f + faults).store_unaligned(scales + i);
    const Batch<float> inverse = 127.f / peaks;
    for (std::size_t first = 0; first < count; first += 4) {
      Batch<std::int32_t> word(0);
      for (int k = 0; k < 4; ++k) {
        const auto level = xsimd::nearbyint_as_int(load(heads + (first + k) * size + i) * inverse);
        word |= (level & 255) << 8 * k;
      }
      word.store_unaligned(steps + first / 4 * size + i);
    }
  }
}

// Weighs each query's scores, and leaves its highest in `block_scales`.
template <bool kIsInt8>
XSIMD_INLINE void weigh_queries(const FlashState state, std::size_t lines, const float* mean,
                                Batch<float> rounder) {
  constexpr Softmax kPlain;
  Weigher<float> weigher(kPlain, 0);
  for (std::size_t q = 0; q < state.count; ++q) {
    float* const scores = state.scores + q * kScoreStride;
    auto peaks = Line<float>::filled(kNoScore), sums = Line<float>::filled(0);
    for (std::size_t i = 0; i < lines; ++i) peaks.raise_to(load_line<float>(scores + i * kLine));
    const Batch<float> peak = peaks.max_everywhere();
    weigher.set_max(peak);
    for (std::size_t i = 0; i < lines; ++i) {
      const auto weights = load_line<float>(scores + i * kLine).map(weigher);
      sums += weights;
      if constexpr (kIsInt8) {
        for (std::size_t p = 0; p < weights.kParts; ++p) {
          const auto bytes = low_bytes(xsimd::fma(weights.parts[p], Batch<float>(255), rounder));
          std::memcpy(state.levels + q * kBlockKeys + i * kLine + p * kWidth, &bytes, kWidth);
        }
      } else {
        weights.store(scores + i * kLine);
      }
    }
    Batch<float> lost(0);
    for (std::size_t i = 0; kIsInt8 && i < state.size; i += kWidth)
      lost = xsimd::fma(load(state.queries + q * state.size + i), load(mean + i), lost);
    state.block_scales[q] = peak.first() + (kIsInt8 ? xsimd::reduce_add(lost) : 0);
    state.block_totals[q] = sums.sum();
  }
}

// Takes the sums so far and those of the block to the scale of the highest score of either.
XSIMD_INLINE void join_block(const FlashState state) {
  constexpr Softmax kPlain;
  Weigher<float> weigher(kPlain, 0);
  for (std::size_t first = 0; first < state.count; first += kWidth) {
    const auto earlier = load(state.highest + first), peak = load(state.block_scales + first);
    const auto highest = xsimd::max(earlier, peak);
    weigher.set_max(highest);
    const auto shrink = weigher(earlier), scale = weigher(peak);
    (load(state.totals + first) * shrink + load(state.block_totals + first) * scale)
        .store_unaligned(state.totals + first);
    highest.store_unaligned(state.highest + first);
    scale.store_unaligned(state.block_scales + first);
    alignas(64) float factors[kWidth];
    shrink.store_aligned(factors);
    for (std::size_t q = first; q < lesser(first + kWidth, state.count); ++q) {
      float* const mixed = state.mixed + q * state.size;
      for (std::size_t i = 0; i < state.size; i += kWidth)
        (load(mixed + i) * factors[q - first]).store_unaligned(mixed + i);
    }
  }
}

[[gnu::flatten]] void weigh_block(const FlashState& state, std::size_t keys, const float* mean,
                                  bool as_signed) {
  for (std::size_t q = 0; keys % kLine != 0 && q < state.count; ++q)
    Line<float>::filled(kMasked<float>).store(state.scores + q * kScoreStride + keys);
  const Batch<float> rounder(kRounder - (as_signed ? 128 : 0));
  const std::size_t lines = (keys + kLine - 1) / kLine;
  if (!mean) {
    weigh_queries<false>(state, lines, mean, rounder);
  } else if (keys == kBlockKeys) {  // so that the usual loops are unrolled
    weigh_queries<true>(state, kBlockKeys / kLine, mean, rounder);
  } else {
    weigh_queries<true>(state, lines, mean, rounder);
  }
  join_block(state);
}

}  // namespace
}  // namespace sbs
