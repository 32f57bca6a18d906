// The kernels of attention. kernels.hpp says what each one does.
//
// The lanes run along a head. A block of queries shares each load of a key or value, but every sum
// is taken in an order that depends on neither the block's shape nor a query's place in it.
#pragma once

#include "model/kernels/row_kernels.hpp"
#include "simd/weigher.hpp"

namespace sbs {
namespace {

constexpr std::size_t kWidth = kLanes<float>;

template <class Kernel>
XSIMD_INLINE void with_stored_type(DType dtype, const Kernel& kernel) {
  dtype == DType::bfloat16 ? kernel(BFloat16{}) : kernel(float{});
}

template <class Element>
XSIMD_INLINE const Element* head_at(const HeadList& heads, std::size_t index) {
  return reinterpret_cast<const Element*>(heads.slots[index] + heads.offset);
}

// Lane i of the result is the sum of the lanes of sums[i], for kWidth registers.
template <std::size_t kDistance = kWidth / 2>
XSIMD_INLINE Batch<float> sum_each(Batch<float>* sums) {
  if constexpr (kDistance == 0) {
    return sums[0];
  } else {
    constexpr auto upper = xsimd::make_batch_bool_constant<float, HasBit<kDistance>, Arch>();
    for (std::size_t i = 0; i < kDistance; ++i) {
      const auto low = sums[i], high = sums[i + kDistance];
      sums[i] = xsimd::select(upper, high, low) +
                shuffle<Partner<kDistance>>(xsimd::select(upper, low, high));
    }
    return sum_each<kDistance / 2>(sums);
  }
}

// Slots lie anywhere, so the hardware cannot guess the next. A slot's value follows its key.
template <class Element>
XSIMD_INLINE void prefetch_slots(const HeadList& keys, std::size_t begin, std::size_t end) {
  for (std::size_t index = begin; index < lesser(end, keys.count + keys.more); ++index) {
    const auto* bytes = reinterpret_cast<const char*>(head_at<Element>(keys, index));
    for (std::size_t byte = 0; byte < 2 * keys.size * sizeof(Element); byte += 64) {
      __builtin_prefetch(bytes + byte, 0, 2);
    }
  }
}

// Scores `count` queries, at most kQueries, against the keys from `begin` to `end`. A block is
// filled by repeating its last query or key.
template <std::size_t kQueries, class Element>
XSIMD_INLINE void score_block(const float* queries, std::size_t count, const HeadList& keys,
                              std::size_t begin, std::size_t end, float* scores, std::size_t stride,
                              bool prefetches) {
  constexpr std::size_t kKeys = kWidth / kQueries;
  const std::size_t size = keys.size, last = keys.count - 1;
  const float* query[kQueries];
  for (std::size_t q = 0; q < kQueries; ++q) query[q] = queries + lesser(q, count - 1) * size;
  for (std::size_t first = begin; first < end; first += kKeys) {
    if (prefetches) prefetch_slots<Element>(keys, first + kLine, first + kLine + kKeys);
    const Element* key[kKeys];
    for (std::size_t k = 0; k < kKeys; ++k)
      key[k] = head_at<Element>(keys, lesser(first + k, last));
    Batch<float> sums[kWidth];
    for (auto& sum : sums) sum = Batch<float>(0);
    for (std::size_t i = 0; i < size; i += kWidth) {
      Batch<float> part[kQueries];
      for (std::size_t q = 0; q < kQueries; ++q) part[q] = load(query[q] + i);
      for (std::size_t k = 0; k < kKeys; ++k) {
        const Batch<float> other = load(key[k] + i);
        for (std::size_t q = 0; q < kQueries; ++q) {
          sums[q * kKeys + k] = xsimd::fma(part[q], other, sums[q * kKeys + k]);
        }
      }
    }
    alignas(64) float block[kWidth];
    sum_each(sums).store_aligned(block);
    for (std::size_t q = 0; q < kQueries; ++q) {
      if (q < count) std::memcpy(scores + q * stride + first, block + q * kKeys, 4 * kKeys);
    }
  }
}

[[gnu::flatten]] void score_keys(const float* queries, std::size_t count, const HeadList& keys,
                                 float* scores, std::size_t stride) {
  with_stored_type(keys.dtype, [&]<class Element>(Element) {
    for (std::size_t begin = 0; begin < keys.count; begin += kLine) {
      const std::size_t end = lesser(begin + kLine, keys.count);
      for (std::size_t q = 0; q < count; q += 4) {
        const std::size_t left = lesser<std::size_t>(count - q, 4);
        const float* from = queries + q * keys.size;
        float* to = scores + q * stride;
        if (left > 2) {
          score_block<4, Element>(from, left, keys, begin, end, to, stride, q == 0);
        } else if (left == 2) {
          score_block<2, Element>(from, 2, keys, begin, end, to, stride, q == 0);
        } else {
          score_block<1, Element>(from, 1, keys, begin, end, to, stride, q == 0);
        }
      }
    }
  });
}

float weigh_scores(float* scores, std::size_t count) {
  Line<float>::filled(kMasked<float>).store(scores + count);
  auto highest = Line<float>::filled(kMasked<float>), sums = Line<float>::filled(0);
  for (std::size_t i = 0; i < count; i += kLine) highest.raise_to(load_line<float>(scores + i));
  constexpr Softmax kPlain;
  const Weigher<float> weigher(kPlain, highest.max());
  for (std::size_t i = 0; i < count; i += kLine) {
    const auto weights = load_line<float>(scores + i).map(weigher);
    weights.store(scores + i);
    sums += weights;
  }
  return sums.sum();
}

// Adds to kQueries outputs, from column `i` on, as many whole stretches of kParts registers as fit.
template <std::size_t kQueries, std::size_t kParts, class Element>
XSIMD_INLINE void mix_block(const float* weights, std::size_t stride, const HeadList& values,
                            std::size_t begin, std::size_t end, float* out, std::size_t i = 0) {
  const std::size_t size = values.size;
  for (; i + kParts * kWidth <= size; i += kParts * kWidth) {
    Batch<float> sums[kQueries][kParts];
    for (std::size_t q = 0; q < kQueries; ++q) {
      for (std::size_t p = 0; p < kParts; ++p) sums[q][p] = load(out + q * size + i + p * kWidth);
    }
    for (std::size_t index = begin; index < end; ++index) {
      const Element* value = head_at<Element>(values, index) + i;
      Batch<float> parts[kParts];
      for (std::size_t p = 0; p < kParts; ++p) parts[p] = load(value + p * kWidth);
      for (std::size_t q = 0; q < kQueries; ++q) {
        const Batch<float> weight(weights[q * stride + index]);
        for (std::size_t p = 0; p < kParts; ++p)
          sums[q][p] = xsimd::fma(weight, parts[p], sums[q][p]);
      }
    }
    for (std::size_t q = 0; q < kQueries; ++q) {
      for (std::size_t p = 0; p < kParts; ++p)
        sums[q][p].store_unaligned(out + q * size + i + p * kWidth);
    }
  }
  if constexpr (kParts * kWidth > kLine) {
    mix_block<kQueries, kParts / 2, Element>(weights, stride, values, begin, end, out, i);
  }
}

[[gnu::flatten]] void mix_values(const float* weights, std::size_t stride, std::size_t count,
                                 const HeadList& values, float* out) {
  constexpr std::size_t kCached = 64;                  // values that stay in the first cache
  constexpr std::size_t kParts = kWidth == 8 ? 2 : 4;  // AVX2 has too few registers for more
  with_stored_type(values.dtype, [&]<class Element>(Element) {
    for (std::size_t begin = 0; begin < values.count; begin += kCached) {
      const std::size_t end = lesser(begin + kCached, values.count);
      for (std::size_t q = 0; q < count; q += 4) {
        const float* from = weights + q * stride;
        float* to = out + q * values.size;
        switch (count - q) {
          case 1:
            mix_block<1, 4, Element>(from, stride, values, begin, end, to);
            break;
          case 2:
            mix_block<2, 4, Element>(from, stride, values, begin, end, to);
            break;
          case 3:
            mix_block<3, kParts, Element>(from, stride, values, begin, end, to);
            break;
          default:
            mix_block<4, kParts, Element>(from, stride, values, begin, end, to);
        }
      }
    }
  });
}

// Plain loops, which the compiler vectorises for each instruction set.
void stage_head(const float* from, std::size_t size, Rotation turn, float scale, DType dtype,
                void* to) {
  with_stored_type(dtype, [&]<class Element>(Element) {
    const auto convert = [](float value) {
      if constexpr (sizeof(Element) == 4) {
        return value;
      } else {
        std::uint32_t bits;
        std::memcpy(&bits, &value, 4);
        // To nearest even. The carry would turn some NaNs into 0.
        bits = (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1);
        return static_cast<Element>(bits >> 16);
      }
    };
    Element* __restrict out = static_cast<Element*>(to);
    const auto [rotation, half] = turn;
    for (std::size_t i = 0; i < half; ++i) {
      const float a = from[i] * scale, b = from[half + i] * scale;
      out[i] = convert(a * rotation[i] - b * rotation[half + i]);
      out[half + i] = convert(b * rotation[i] + a * rotation[half + i]);
    }
    for (std::size_t i = 2 * half; i < size; ++i) out[i] = convert(from[i] * scale);
    for (std::size_t i = size; i % kLine != 0; ++i) out[i] = Element{};
  });
}

}  // namespace
}  // namespace sbs
