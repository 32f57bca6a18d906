// A linear layer, with its weights packed for this CPU's matmul.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/buffer.hpp"
#include "model/panel_layout.hpp"
#include "model/thread_pool.hpp"

namespace sbs {

// Holds weights in huge pages, in the order of their use. A matmul that prefetches past its own
// end thus fetches the start of the next.
class Arena {
 public:
  std::byte* take(std::size_t bytes);

 private:
  std::vector<Memory<std::byte>> blocks_;
  std::byte* next_ = nullptr;
  std::size_t left_ = 0;
};

// A view of the (outputs, inputs) weights of a layer, with any strides.
struct Weights {
  const std::byte* data;
  std::size_t outputs, inputs;
  std::ptrdiff_t output_stride, input_stride;  // in bytes
  std::optional<DType> dtype;                  // none for int8
  std::span<const float> scales = {};          // of each output. int8 needs them
  std::span<const float> bias = {};
};

class Linear {
 public:
  // The outputs of the `parts` come side by side. `input_scale` multiplies each row first, unless
  // it is empty. A layer that reads a ReLU has twice the levels, since its rows are positive.
  // One that `is_rotated` then takes each row through the `hadamard` kernel, as its weights were.
  Linear(Arena&, std::span<const Weights> parts, std::vector<float> input_scale = {},
         bool reads_relu = false, bool is_rotated = false);

  bool is_int8() const { return layout_.is_int8(); }
  std::size_t inputs() const { return layout_.inputs(); }
  std::size_t outputs() const { return outputs_; }

  // The room for a staged row. It is an odd number of cache lines, which spreads rows over a cache.
  std::size_t staged_bytes() const { return (divide_up(4 * layout_.steps(), 64) | 1) * 64; }
  // Writes a row as the kernel reads it, and returns its scale. `spare` has room for a row, and may
  // be `row`.
  float stage(const float* row, float* spare, std::byte* staged) const;

  void multiply(const StagedRows&, const FloatRows& out, bool adds, ThreadPool&) const;

  // From now on, `stage` raises each of these to the size of its input. It is for calibration.
  void record_peaks_in(float* peaks) { peaks_ = peaks; }

  // Writes the weights of one output, as floats and as they were before any rotation.
  void read_output(std::size_t output, float* out) const;

 private:
  void pack(const Weights&, std::size_t first_column, std::byte* panels) const;

  bool is_rotated_;
  PanelLayout layout_;
  std::size_t outputs_ = 0;
  const std::byte* panels_;
  std::vector<float> input_scale_;
  float* peaks_ = nullptr;
};

}  // namespace sbs
