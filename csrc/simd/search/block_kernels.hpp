// Kernels for the flat functions, on a block of short rows with one in each lane. kernels.hpp says
// what each one does.
#pragma once

#include "simd/across.hpp"
#include "simd/search/kernels.hpp"

namespace sbs {
namespace {

[[gnu::flatten]] Values to_columns(const RowBlock& block, ColumnMemory& memory) {
  return with_types(block.first, [&]<class Real, class Element>(const Element* first, Real) {
    const std::size_t size = block.first.size;
    const Element* rows[kLine];
    for (std::size_t r = 0; r < kLine; ++r) {
      const auto offset = static_cast<std::ptrdiff_t>(lesser(r, block.rows - 1)) * block.stride;
      rows[r] =
          reinterpret_cast<const Element*>(reinterpret_cast<const std::byte*>(first) + offset);
    }
    auto* columns = reinterpret_cast<Real(*)[kLine]>(memory.bytes);
    if (size < kLine) {
      alignas(64) Element copied[kLine][kLine];
      for (std::size_t c = 0; c < size; ++c) {
        for (std::size_t r = 0; r < kLine; ++r) copied[c][r] = rows[r][c];
      }
      for (std::size_t c = 0; c < size; ++c) load_line<Real>(copied[c]).store(columns[c]);
    } else {
      constexpr std::size_t kSide = kLanes<Real>;
      for (std::size_t start = 0; start < size; start += kSide) {
        const std::size_t c = lesser(start, size - kSide);  // the last square overlaps
        for (std::size_t r = 0; r < kLine; r += kSide) {
          Batch<Real> square[kSide];
#pragma GCC unroll 16
          for (std::size_t i = 0; i < kSide; ++i) square[i] = load(rows[r + i] + c);
          transpose_square(square);
#pragma GCC unroll 16
          for (std::size_t i = 0; i < kSide; ++i) square[i].store_aligned(&columns[c + i][r]);
        }
      }
    }
    return Values{columns, size * kLine, kDType<Real>};
  });
}

// An insertion sort in each lane of one register. A `kFixed` other than 0 is k, and keeps the list
// in registers. Returns a bit for each lane with NaN.
template <std::size_t kFixed, class Real>
XSIMD_INLINE std::uint32_t select_in_lanes(const Real* columns, std::size_t size, std::size_t rows,
                                           std::size_t any_k, std::int64_t* indices, Real* best) {
  const std::size_t k = kFixed ? kFixed : any_k;
  constexpr std::size_t kRoom = kFixed ? kFixed : kMaxShortRow;
  Batch<Real> values[kRoom], places[kRoom];
  Batch<Real> place(0);
  xsimd::batch_bool<Real, Arch> has_nan(false);
  // Returns the value and place that fall off the end of a list of `length`.
  const auto insert = [&](std::size_t c, std::size_t length, Batch<Real>& value_out,
                          Batch<Real>& place_out) {
    const Batch<Real> value = load(columns + c * kLine);
    has_nan = has_nan | xsimd::isnan(value);
    Batch<Real> moved_value = value, moved_place = place;
    for (std::size_t j = 0; j < length; ++j) {
      const Batch<Real> old_value = values[j], old_place = places[j];
      const auto is_beaten = value > old_value;
      values[j] = xsimd::max(old_value, moved_value);
      places[j] = xsimd::select(is_beaten, moved_place, old_place);
      moved_value = xsimd::min(old_value, value);
      moved_place = xsimd::select(is_beaten, old_place, place);
    }
    value_out = moved_value;
    place_out = moved_place;
    place += 1;
  };
  for (std::size_t c = 0; c < k; ++c) insert(c, c, values[c], places[c]);
  Batch<Real> dropped;
  for (std::size_t c = k; c < size; ++c) insert(c, k, dropped, dropped);

  // The values are read afresh, since a maximum can change the sign of a zero.
  alignas(64) Real chosen[kRoom][kLanes<Real>];
  for (std::size_t j = 0; j < k; ++j) places[j].store_aligned(chosen[j]);
  for (std::size_t r = 0; r < rows; ++r) {
    for (std::size_t j = 0; j < k; ++j) {
      const auto index = static_cast<std::int64_t>(chosen[j][r]);
      indices[r * k + j] = index;
      best[r * k + j] = columns[index * kLine + r];
    }
  }
  return static_cast<std::uint32_t>(has_nan.mask());
}

[[gnu::flatten]] std::uint32_t select_across(Values columns, std::size_t rows, std::size_t k,
                                             std::int64_t* indices, void* best) {
  const auto as = [&]<class Real>(const Real* data) {
    std::uint32_t with_nan = 0;
    for (std::size_t r = 0; r < rows; r += kLanes<Real>) {
      const auto select = [&]<std::size_t kFixed>() {
        return select_in_lanes<kFixed>(data + r, columns.size / kLine,
                                       lesser(rows - r, kLanes<Real>), k, indices + r * k,
                                       static_cast<Real*>(best) + r * k);
      };
      with_nan |= (k == 1   ? select.template operator()<1>()
                   : k == 2 ? select.template operator()<2>()
                   : k == 3 ? select.template operator()<3>()
                   : k == 4 ? select.template operator()<4>()
                            : select.template operator()<0>())
                  << r;
    }
    return with_nan;
  };
  return columns.dtype == DType::float32 ? as(static_cast<const float*>(columns.data))
                                         : as(static_cast<const double*>(columns.data));
}

}  // namespace
}  // namespace sbs
