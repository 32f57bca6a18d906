// The model's vector kernels, as a table of functions for each instruction set.
#pragma once

#include "simd/values.hpp"

namespace sbs {

// One head's keys, or its values, in a list of slots.
struct HeadList {
  const std::byte* const* slots;
  std::size_t count;
  std::size_t offset;  // in bytes, from each slot's address
  std::size_t size;    // of a head, padded to whole lines
  DType dtype;         // float32 or bfloat16
};

struct ModelKernels {
  const char* name;

  // Scales a head, rotates it if `rotation` holds cosines then sines, and pads it to whole lines.
  void (*stage_head)(const float* from, std::size_t size, const float* rotation, float scale, DType,
                     void* to);
  // scores[q * stride + k] is the product of query q and key k. It may write to the end of a line.
  void (*score_keys)(const float* queries, std::size_t count, const HeadList& keys, float* scores,
                     std::size_t stride);
  // Replaces scores by exp(score - max), and returns their sum. It writes a line past the end.
  float (*weigh_scores)(float* scores, std::size_t count);
  // Adds the values to each of `count` outputs in order, value k by weights[q * stride + k].
  void (*mix_values)(const float* weights, std::size_t stride, std::size_t count,
                     const HeadList& values, float* out);
};

}  // namespace sbs
