// Attention over a tree of prefixes. A row's output has the same bits whatever rows come with it,
// whichever slots its path lies in, and on any number of threads.
#pragma once

#include "base/buffer.hpp"
#include "base/workers.hpp"
#include "model/attention_plan.hpp"
#include "simd/values.hpp"

namespace sbs {

// One kind of attention in a model, such as its decoder's own, with the slots of all its layers.
class Attention {
 public:
  struct Options {
    std::size_t query_heads, key_heads, head_size;
    std::vector<float> scales;           // of the scores, one for each layer
    std::vector<std::uint32_t> windows;  // the most slots that a row reads in each layer; 0 for all
    std::vector<float> frequencies = {};  // of a rotary embedding: none, or head_size / 2
    // For each query head, what is added to a score at each offset of the key from -r to r.
    std::vector<float> bias = {};
    DType stored = DType::float32;  // or bfloat16
    std::size_t threads = 1;
  };

  // Rows of numbers, whose heads lie side by side from the start of each row.
  struct Matrix {
    const float* data;
    std::size_t rows, columns, stride;
  };

  explicit Attention(Options);

  const Options& options() const { return options_; }
  const SlotPool& pool() const { return *pool_; }
  KvSlots no_slots() const { return KvSlots(pool_); }
  AttentionPlan plan(std::span<const AttentionPlan::Part>) const;

  // Writes each row's keys, and the values that follow them, into its slot.
  void store(std::size_t layer, const AttentionPlan&, const Matrix& keys_and_values);

  // `out` has room for the queries' heads of every row. Rows beyond the plan's get zeros.
  void attend(std::size_t layer, const AttentionPlan&, const Matrix& queries, float* out);

  // A rough cost of `attend`, for deciding on threads.
  double nanoseconds(const AttentionPlan& plan) const {
    return 0.025 * static_cast<double>(plan.reads * options_.query_heads * padded_size_);
  }

 private:
  class Task;

  void check(std::size_t layer, const AttentionPlan&, const Matrix&, std::size_t heads) const;
  std::size_t offset_of(std::size_t layer, std::size_t key_head) const;

  Options options_;
  std::size_t padded_size_, head_bytes_;
  std::shared_ptr<SlotPool> pool_;
  Workers workers_;
  std::vector<Buffer<float>> scratch_;  // one for each worker
};

}  // namespace sbs
