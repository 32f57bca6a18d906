// The layers of an encoder or a decoder.
#pragma once

#include "model/attention_shape.hpp"
#include "model/linear.hpp"

namespace sbs {

// A layer norm if it has a bias, and otherwise a root-mean-square norm. Without a gain it is none.
struct Norm {
  std::vector<float> gain = {}, bias = {};
  float epsilon = 0;

  explicit operator bool() const { return !gain.empty(); }
  void apply(const float* row, float* out) const;
};

// A table with a row for each token or position, in memory that outlives the model.
struct Embedding {
  Values values = {};  // of the first row
  std::size_t rows = 0;

  // Throws if there is no such row.
  void add_row(std::int64_t row, float* sums) const;
};

// A residual block, which adds `last(something(first(x)))` to x.
struct Block {
  enum class Kind { self_attention, cross_attention, feed_forward };

  Kind kind;
  Norm norm;
  // For self-attention, `first` gives queries, keys and values. For a gated feed-forward block, it
  // gives what is activated and then the factors.
  Linear first, last;
  Norm output_norm = {};                // of what the block adds
  Norm query_norm = {}, key_norm = {};  // of each head
  Activation activation = Activation::relu;

  bool is_gated() const { return first.outputs() == 2 * last.inputs(); }
};

// A convolution over three frames with a GELU, as a matmul over overlapping rows.
struct Convolution {
  static constexpr std::size_t kFrames = 3;

  Linear linear;  // in floats
  std::size_t stride;

  std::size_t channels() const { return linear.inputs() / kFrames; }
};

struct Stack {
  Embedding tokens, positions;
  // In place of `tokens`: a token's embedding is its weights in the decoder's output, times these.
  std::vector<float> tied_scales;
  std::vector<Convolution> convolutions;  // which take the place of the tokens
  Norm first_norm;
  std::vector<Block> blocks;
  Norm last_norm;
  Linear output;      // the logits, or every decoder layer's keys and values for cross-attention
  bool norms_follow;  // whether a block's norm comes after its sum, and not before its branch

  std::size_t width() const { return output.inputs(); }

  // Writes a token's first hidden row. `decoder` may be this stack.
  void embed(std::int64_t token, std::size_t position, const Stack& decoder, float* row) const;
  // The same for `features`, which have a row of `frames` for each channel.
  std::size_t rows_for(std::size_t frames) const;
  void convolve(const float* features, std::size_t frames, const FloatRows& out, ThreadPool&) const;

  // Throws unless the layers fit one another and the attentions. An encoder has no `cross`.
  void check(const AttentionShape& own, const AttentionShape* cross, const Stack& decoder) const;
};

}  // namespace sbs
