// The one matmul, for every instruction set and type of weight.
//
// A `Step` says how four bytes of a row meet a vector of columns:
//
//   Sum, Floats              a vector of sums, and one of as many floats
//   kVectors, kRows          the largest tile whose sums stay in registers
//   kWeightBytes             of one column in one step
//   load(weights)            one vector of columns
//   broadcast(row)           four bytes of a row, for every lane
//   add(sum, row, weights)   the sum with one more step
#pragma once

#include <cstring>

#include "model/kernels/matmul.hpp"

namespace sbs {
namespace {

template <class T>
[[gnu::always_inline]] inline T read(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Step>
class TiledMatmul {
  using Sum = Step::Sum;
  using Floats = Step::Floats;
  static constexpr std::size_t kVectors = Step::kVectors, kLanes = sizeof(Sum) / 4;

 public:
  static constexpr std::size_t kColumns = kVectors * kLanes;

  // A step's few rows cannot hide the reading of the weights, unless it overlaps their arithmetic.
  // So each tile fetches its share of the next panel, which may be the next matmul's first.
  static void multiply(const Matmul& job) {
    const std::size_t tiles = (job.row_count + Step::kRows - 1) / Step::kRows;
    const std::byte* panel = job.panels;
    for (std::size_t column = 0; column < job.columns; column += kColumns) {
      for (std::size_t tile = 0, row = 0; tile < tiles; ++tile) {
        const std::size_t end = (tile + 1) * job.row_count / tiles;
        const std::size_t ahead =
            tiles == 1 ? kLoneTileAhead : job.panel_bytes + tile * job.panel_bytes / tiles;
        const Place place{row, column, panel, panel + ahead, (kStepBytes + tiles - 1) / tiles};
        multiply_rows(job, place, end - row);
        row = end;
      }
      panel += job.panel_bytes;
    }
  }

  [[gnu::flatten]] static void set_starts(std::byte* panel, std::size_t count, std::size_t steps,
                                          std::uint32_t zeros) {
    const auto row = Step::broadcast(reinterpret_cast<const std::byte*>(&zeros));
    for (; count > 0; --count) {
      Sum sums[kVectors] = {};
      std::byte* weights = panel + kPanelHeaderLines * 4 * kColumns;
      for (std::size_t step = 0; step < steps; ++step, weights += kStepBytes) {
        unrolled<kVectors>([&](std::size_t v) {
          sums[v] = Step::add(sums[v], row, Step::load(weights + v * kStepBytes / kVectors));
        });
      }
      unrolled<kVectors>([&](std::size_t v) { sums[v] = -sums[v]; });
      std::memcpy(panel, sums, sizeof sums);
      panel = weights;
    }
  }

 private:
  static constexpr std::size_t kStepBytes = kColumns * Step::kWeightBytes, kLoneTileAhead = 4096;

  struct Place {
    std::size_t row, column;
    const std::byte *panel, *ahead;
    std::size_t ahead_step;
  };

  template <std::size_t kRows = Step::kRows>
  [[gnu::always_inline]] static void multiply_rows(const Matmul& job, const Place& place,
                                                   std::size_t rows) {
    if (rows == kRows) return multiply_tile<kRows>(job, place);
    if constexpr (kRows > 1) multiply_rows<kRows - 1>(job, place, rows);
  }

  // GCC 12 keeps the sums in registers only if this is a function of its own, and they are pinned.
  template <std::size_t kRows>
  [[gnu::noinline, gnu::flatten]] static void multiply_tile(const Matmul& job, const Place& place) {
    Sum sums[kRows][kVectors];
    unrolled<kRows * kVectors>([&](std::size_t i) {
      sums[i / kVectors][i % kVectors] = read<Sum>(place.panel + i % kVectors * sizeof(Sum));
    });
    const std::size_t stride = job.row_stride, ahead_step = place.ahead_step;
    const std::byte *weights = place.panel + kPanelHeaderLines * 4 * kColumns, *ahead = place.ahead;
    const std::byte *row = job.rows + place.row * stride, *const end = row + 4 * job.steps;
    for (; row != end; row += 4, weights += kStepBytes, ahead += ahead_step) {
      __builtin_prefetch(ahead, 0, 2);
      if constexpr (kStepBytes > 64) __builtin_prefetch(ahead + ahead_step / 2, 0, 2);
      decltype(Step::load(weights)) columns[kVectors];
      unrolled<kVectors>(
          [&](std::size_t v) { columns[v] = Step::load(weights + v * kStepBytes / kVectors); });
      unrolled<kRows>([&](std::size_t r) {
        const auto input = Step::broadcast(row + r * stride);
        unrolled<kVectors>(
            [&](std::size_t v) { sums[r][v] = Step::add(sums[r][v], input, columns[v]); });
      });
    }
    Sum totals[kRows][kVectors];
    unrolled<kRows * kVectors>([&](std::size_t i) {
      Sum sum = sums[i / kVectors][i % kVectors];
      pin(sum);
      totals[i / kVectors][i % kVectors] = sum;
    });
    write(job, place, totals);
  }

  template <std::size_t kRows>
  [[gnu::always_inline]] static void write(const Matmul& job, const Place& place,
                                           const Sum (&sums)[kRows][kVectors]) {
    float* const out = job.out + place.row * job.out_stride + place.column;
    const std::size_t left = job.columns - place.column;
    // The last panel may be cut short, so it is written in full elsewhere.
    float whole[kRows * kColumns];
    const bool is_whole = left >= kColumns, adds = job.adds && is_whole;
    float* to = is_whole ? out : whole;
    const std::size_t to_stride = is_whole ? job.out_stride : kColumns;
    const float* const row_scales = job.row_scales;
    Floats scales[kVectors], biases[kVectors];
    unrolled<kVectors>([&](std::size_t v) {
      scales[v] = read<Floats>(place.panel + 4 * kColumns + v * sizeof(Sum));
      biases[v] = read<Floats>(place.panel + 8 * kColumns + v * sizeof(Sum));
    });
    unrolled<kRows>([&, first = place.row](std::size_t r) {
      const float row_scale = row_scales ? row_scales[first + r] : 1;
      unrolled<kVectors>([&](std::size_t v) {
        Floats values = __builtin_convertvector(sums[r][v], Floats) * (scales[v] * row_scale);
        values += biases[v];
        if (adds) values += read<Floats>(to + v * kLanes);
        std::memcpy(to + v * kLanes, &values, sizeof values);
      });
      to += to_stride;
    });
    if (!is_whole) write_part(job, whole, kRows, left, out);
  }

  [[gnu::noinline]] static void write_part(const Matmul& job, const float* whole, std::size_t rows,
                                           std::size_t columns, float* out) {
    for (std::size_t r = 0; r < rows; ++r, whole += kColumns, out += job.out_stride) {
      for (std::size_t i = 0; i < columns; ++i) out[i] = job.adds ? whole[i] + out[i] : whole[i];
    }
  }

  template <std::size_t kCount, class Body>
  [[gnu::always_inline]] static void unrolled(const Body& body) {
#pragma GCC unroll 32
    for (std::size_t i = 0; i < kCount; ++i) body(i);
  }

  [[gnu::always_inline]] static void pin(Sum& sum) {
#if defined(__aarch64__)
    asm volatile("" : "+w"(sum));
#else
    asm volatile("" : "+v"(sum));
#endif
  }
};

template <class Step>
constexpr MatmulKernel matmul_kernel(const char* name, bool has_signed_levels = false) {
  return {name, TiledMatmul<Step>::kColumns, has_signed_levels, TiledMatmul<Step>::multiply,
          TiledMatmul<Step>::set_starts};
}

}  // namespace
}  // namespace sbs
