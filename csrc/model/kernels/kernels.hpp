// The model's vector kernels, as a table of functions for each instruction set.
#pragma once

#include "model/kernels/matmul.hpp"
#include "simd/values.hpp"

namespace sbs {

// One head's keys, or its values, in a list of slots.
struct HeadList {
  const std::byte* const* slots;
  std::size_t count;
  std::size_t offset;    // in bytes, from each slot's address
  std::size_t size;      // of a head, padded to whole lines
  DType dtype;           // float32 or bfloat16
  std::size_t more = 0;  // slots that follow in the list, and that a later call will read
};

// The cosines and then the sines by which a rotary embedding turns the first numbers of a head.
struct Rotation {
  const float* values = nullptr;
  std::size_t pairs = 0;

  Rotation rows_later(std::size_t rows) const { return {values + 2 * pairs * rows, pairs}; }
};

// Flash attention takes this many keys at a time, and their scores lie this far apart.
inline constexpr std::size_t kBlockKeys = 128, kScoreStride = kBlockKeys + kLine;

// The highest score of a query that has seen no key. It is finite, so that no NaN arises.
inline constexpr float kNoScore = std::numeric_limits<float>::lowest();

// What flash attention keeps for each of some queries. Arrays of one number for each query are
// padded to whole lines.
struct FlashState {
  std::size_t count, size;  // of the queries, and of a head, padded to whole lines
  float *queries, *mixed;   // a head each
  float* scores;            // of the block
  std::uint8_t* levels;     // the block's weights for int8, kBlockKeys each
  float *highest, *totals;  // of the scores so far, and of their weights
  float *block_scales, *block_totals;
};

inline constexpr std::size_t kHadamardSize = 64;

enum class Activation { relu, silu, gelu, gelu_tanh };

struct ModelKernels {
  const char* name;

  // Scales a head, rotates it, and pads it to whole lines.
  void (*stage_head)(const float* from, std::size_t size, Rotation, float scale, DType, void* to);
  // scores[q * stride + k] is the product of query q and key k. It may write to the end of a line.
  // Meanwhile it fetches the keys and values that come kLine slots later.
  void (*score_keys)(const float* queries, std::size_t count, const HeadList& keys, float* scores,
                     std::size_t stride);
  // Replaces scores by exp(score - max), and returns their sum. It writes a line past the end.
  float (*weigh_scores)(float* scores, std::size_t count);
  // Adds the values to each of `count` outputs in order, value k by weights[q * stride + k].
  void (*mix_values)(const float* weights, std::size_t stride, std::size_t count,
                     const HeadList& values, float* out);

  // Copies the heads side by side, as float32.
  void (*widen_heads)(const HeadList&, float* out);
  // Subtracts their `mean` from `count` heads.
  void (*center_heads)(float* heads, std::size_t count, std::size_t size, float* mean);
  // Rounds each column of `count` heads to levels from -127 to 127, by a scale of its own. A word
  // of `steps` holds one column of four heads. Zeros must follow the heads, up to a multiple of 4.
  void (*quantize_columns)(const float* heads, std::size_t count, std::size_t size,
                           std::int32_t* steps, float* scales);
  // Turns a block's scores into weights relative to each query's highest, and rescales the sums so
  // far. `block_scales` is then the factor of each query's weights. With the `mean` that int8 keys
  // have lost, the weights are `levels` up to 255, and otherwise they replace the scores. A score
  // of -inf changes no bit of its query's sums.
  void (*weigh_block)(const FlashState&, std::size_t keys, const float* mean, bool as_signed);

  // A layer norm if there is a bias, and otherwise a root-mean-square norm. `out` may be `row`.
  void (*normalize)(const float* row, std::size_t size, const float* gain, const float* bias,
                    float epsilon, float* out);
  // Multiplies by the `factors` afterwards, if there are any.
  void (*activate)(Activation, const float* row, const float* factors, std::size_t size,
                   float* out);
  // Multiplies each whole block of kHadamardSize numbers by Sylvester's Hadamard matrix over 8,
  // which is its own inverse. `out` may be `row`.
  void (*hadamard)(const float* row, std::size_t size, float* out);
  // Rounds a row to levels from 1 to 255 about 128, or from 0 if it `is_positive`. Returns the
  // value of one level, which is NaN for a row that is not finite.
  float (*quantize)(const float* row, std::size_t size, bool is_positive, bool as_signed,
                    std::uint8_t* levels);

  MatmulKernel float_matmuls[3];  // by the DType of the weights
};

}  // namespace sbs
