// Packs the weights of a matmul for this CPU's kernel. kernels/matmul.hpp describes a panel.
#pragma once

#include <optional>

#include "model/kernels/kernels.hpp"

namespace sbs {

// Rows of floats, in the caller's memory.
struct FloatRows {
  float* data;
  std::size_t count, stride;

  float* operator[](std::size_t row) const { return data + row * stride; }
  FloatRows from_column(std::size_t column) const { return {data + column, count, stride}; }
  FloatRows rows(std::size_t first, std::size_t size) const {
    return {(*this)[first], size, stride};
  }
};

// A matmul's rows as its kernel reads them.
struct StagedRows {
  const std::byte* data;
  std::size_t count, stride;      // in bytes
  const float* scales = nullptr;  // of each row's outputs. int8 needs them

  StagedRows rows(std::size_t first, std::size_t size) const {
    return {data + first * stride, size, stride, scales ? scales + first : nullptr};
  }
};

class PanelLayout {
 public:
  PanelLayout() = default;
  // `dtype` is none for int8. Rows that are never negative have twice the levels.
  PanelLayout(std::optional<DType> dtype, std::size_t inputs, bool has_positive_rows = false);

  bool is_int8() const { return !dtype_; }
  std::optional<DType> dtype() const { return dtype_; }
  bool has_signed_levels() const { return kernel_->has_signed_levels; }
  std::size_t inputs() const { return inputs_; }
  std::size_t steps() const { return steps_; }
  std::size_t step_bytes() const { return step_bytes_; }  // of one column
  std::size_t panel_columns() const { return kernel_->panel_columns; }
  std::size_t bytes(std::size_t columns) const {
    return divide_up(columns, panel_columns()) * panel_bytes_;
  }

  // The same panels, for rows that meet only their first inputs. In int8 that must be all of them.
  PanelLayout up_to(std::size_t inputs) const;

  // Call it before the others, since a kernel reads the last panel whole.
  void clear_spare_columns(std::byte* panels, std::size_t columns) const;
  // `weights` has one for each input, and zeros up to a whole step.
  void set_column(std::byte* panels, std::size_t column, const void* weights, float scale,
                  float bias = 0) const;
  // The other way to fill them: a column's header, and then all columns' weights step by step.
  void set_header(std::byte* panels, std::size_t column, float scale, float bias = 0) const;
  void set_steps(std::byte* panels, std::size_t columns, const void* weights) const;
  // Call it once the panels are filled.
  void finish(std::byte* panels, std::size_t columns) const;

  // Writes a column's weights, times its scale.
  void read_column(const std::byte* panels, std::size_t column, float* out) const;

  // Rounds a row for int8, and returns its scale.
  float quantize(const float* row, std::byte* staged) const;
  // out = rows * weights + biases, or out += that.
  void multiply(const StagedRows&, const std::byte* panels, std::size_t columns,
                const FloatRows& out, bool adds) const;

 private:
  std::size_t header_offset(std::size_t column) const;
  std::size_t weights_offset(std::size_t column) const;

  std::optional<DType> dtype_;
  bool has_positive_rows_ = false;
  const MatmulKernel* kernel_ = nullptr;
  std::size_t inputs_ = 0, steps_ = 0, step_bytes_ = 0, panel_bytes_ = 0;
};

}  // namespace sbs
