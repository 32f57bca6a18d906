// What a matmul kernel is given, and how its weights are laid out.
//
// The weights are cut into panels of a few vectors of columns. A panel holds its columns' starting
// sums, scales and biases, and then their weights step by step. A step meets four bytes of a row:
// one float, or four levels of int8.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sbs {

inline constexpr std::size_t kPanelHeaderLines = 3;  // each with four bytes for every column

// out = rows * weights + biases, or that added to `out`. An output's bits depend on its row alone.
struct Matmul {
  const std::byte* rows;
  std::size_t row_count, row_stride;  // in bytes
  const float* row_scales;            // or null
  const std::byte* panels;
  std::size_t panel_bytes, steps, columns;
  float* out;
  std::size_t out_stride;  // in floats
  bool adds;
};

struct MatmulKernel {
  const char* name;
  std::size_t panel_columns;
  // For int8: whether a level from 0 to 255 is stored less 128, as a signed byte.
  bool has_signed_levels;
  void (*multiply)(const Matmul&);
  // For int8: sets the starting sums so that a row of `zeros`, four levels a step, sums to 0.
  void (*set_starts)(std::byte* panels, std::size_t count, std::size_t steps, std::uint32_t zeros);
};

}  // namespace sbs
