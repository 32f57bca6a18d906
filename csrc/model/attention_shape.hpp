// One kind of attention in a model, such as its decoder's own, in all its layers.
#pragma once

#include <vector>

#include "simd/values.hpp"

namespace sbs {

// A rotary embedding, which turns as many pairs of a head's numbers as it has frequencies.
struct Rotary {
  std::vector<float> frequencies;
  float scale = 1;  // of the numbers that it turns

  bool operator==(const Rotary&) const = default;
};

struct AttentionShape {
  std::size_t query_heads, key_heads, head_size;
  std::vector<float> scales;           // of the scores, one for each layer
  std::vector<std::uint32_t> windows;  // the most keys that a row reads in each layer; 0 for all
  std::vector<Rotary> rotaries = {};   // one for each layer, or none
  // For each query head, what is added to a score at each offset of the key from -r to r.
  std::vector<float> bias = {};
  // Whether the model is in int8. Keys and values are then in bfloat16, or in int8 in long runs.
  bool is_rounded = false;

  // Throws unless the fields fit one another.
  void check() const;

  std::size_t layers() const { return scales.size(); }
  std::size_t queries_per_key() const { return query_heads / key_heads; }
  std::size_t padded_size() const { return divide_up(head_size, kLine) * kLine; }
  DType stored() const { return is_rounded ? DType::bfloat16 : DType::float32; }

  // The first key that a row reads, of the `length` up to its own.
  std::size_t first_in_window(std::size_t layer, std::size_t length) const {
    return windows[layer] > 0 && length > windows[layer] ? length - windows[layer] : 0;
  }

  // Adds a head's biases to the scores of `count` keys, from the one at `first_key` on.
  void add_bias(std::size_t head, std::size_t position, std::size_t first_key, std::size_t count,
                float* scores) const;
};

}  // namespace sbs
