#include "model/panel_layout.hpp"

#include <algorithm>
#include <cstring>

#include "model/dispatch.hpp"

namespace sbs {
namespace {

template <std::size_t kBytes>
void copy_strided(const std::byte* from, std::size_t from_stride, std::byte* to,
                  std::size_t to_stride, std::size_t count) {
#pragma GCC unroll 8
  for (std::size_t i = 0; i < count; ++i)
    std::memcpy(to + i * to_stride, from + i * from_stride, kBytes);
}

}  // namespace

PanelLayout::PanelLayout(std::optional<DType> dtype, std::size_t inputs, bool has_positive_rows)
    : dtype_(dtype),
      has_positive_rows_(has_positive_rows),
      kernel_(dtype ? &model_kernels().float_matmuls[std::size_t(*dtype)] : chosen_int8_matmul),
      inputs_(inputs),
      steps_(dtype ? inputs : divide_up(inputs, 4)),
      step_bytes_(dtype ? item_size(*dtype) : 4),
      panel_bytes_(panel_columns() * (4 * kPanelHeaderLines + steps_ * step_bytes_)) {}

PanelLayout PanelLayout::up_to(std::size_t inputs) const {
  PanelLayout shorter = *this;
  shorter.inputs_ = inputs;
  shorter.steps_ = dtype_ ? inputs : divide_up(inputs, 4);
  return shorter;
}

std::size_t PanelLayout::header_offset(std::size_t column) const {
  return column / panel_columns() * panel_bytes_ + column % panel_columns() * 4;
}

std::size_t PanelLayout::weights_offset(std::size_t column) const {
  return column / panel_columns() * panel_bytes_ + 4 * kPanelHeaderLines * panel_columns() +
         column % panel_columns() * step_bytes_;
}

void PanelLayout::clear_spare_columns(std::byte* panels, std::size_t columns) const {
  if (columns % panel_columns() != 0)
    std::memset(panels + bytes(columns) - panel_bytes_, 0, panel_bytes_);
}

void PanelLayout::set_column(std::byte* panels, std::size_t column, const void* weights,
                             float scale, float bias) const {
  set_header(panels, column, scale, bias);
  (step_bytes_ == 4 ? copy_strided<4> : copy_strided<2>)(static_cast<const std::byte*>(weights),
                                                         step_bytes_,
                                                         panels + weights_offset(column),
                                                         panel_columns() * step_bytes_, steps_);
}

void PanelLayout::set_header(std::byte* panels, std::size_t column, float scale, float bias) const {
  std::byte* const cell = panels + header_offset(column);
  std::memset(cell, 0, 4);
  std::memcpy(cell + 4 * panel_columns(), &scale, 4);
  std::memcpy(cell + 8 * panel_columns(), &bias, 4);
}

void PanelLayout::set_steps(std::byte* panels, std::size_t columns, const void* weights) const {
  for (std::size_t first = 0; first < columns; first += panel_columns()) {
    const std::size_t bytes = std::min(panel_columns(), columns - first) * step_bytes_;
    const std::byte* from = static_cast<const std::byte*>(weights) + first * step_bytes_;
    std::byte* to = panels + weights_offset(first);
    for (std::size_t step = 0; step < steps_; ++step) {
      std::memcpy(to + step * panel_columns() * step_bytes_, from + step * columns * step_bytes_,
                  bytes);
    }
  }
}

void PanelLayout::finish(std::byte* panels, std::size_t columns) const {
  if (!is_int8()) return;
  // The level that stands for 0, as the kernel sees it.
  const std::uint32_t zeros = has_positive_rows_ == has_signed_levels() ? 0x80808080 : 0;
  kernel_->set_starts(panels, divide_up(columns, panel_columns()), steps_, zeros);
}

void PanelLayout::read_column(const std::byte* panels, std::size_t column, float* out) const {
  float scale;
  std::memcpy(&scale, panels + header_offset(column) + 4 * panel_columns(), 4);
  const std::byte* const first = panels + weights_offset(column);
  const std::size_t stride = panel_columns() * step_bytes_;
  for (std::size_t i = 0; i < inputs_; ++i) {
    out[i] = scale * (dtype_ ? float(Values(first + i * stride, 1, *dtype_)[0])
                             : std::int8_t(first[i / 4 * stride + i % 4]));
  }
}

float PanelLayout::quantize(const float* row, std::byte* staged) const {
  std::memset(staged + 4 * (steps_ - 1), 0, 4);  // the last step may reach past the row
  return model_kernels().quantize(row, inputs_, has_positive_rows_, has_signed_levels(),
                                  reinterpret_cast<std::uint8_t*>(staged));
}

void PanelLayout::multiply(const StagedRows& rows, const std::byte* panels, std::size_t columns,
                           const FloatRows& out, bool adds) const {
  kernel_->multiply({.rows = rows.data,
                     .row_count = rows.count,
                     .row_stride = rows.stride,
                     .row_scales = rows.scales,
                     .panels = panels,
                     .panel_bytes = panel_bytes_,
                     .steps = steps_,
                     .columns = columns,
                     .out = out.data,
                     .out_stride = out.stride,
                     .adds = adds});
}

}  // namespace sbs
