// A view of one row of numbers in the caller's memory.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

namespace sbs {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// The values in a line: the unit that kernels work in, whatever the vector width.
inline constexpr std::size_t kLine = 16;

constexpr std::size_t divide_up(std::size_t count, std::size_t unit) {
  return (count + unit - 1) / unit;
}

enum class DType : std::uint32_t { float16, bfloat16, float32, float64 };

constexpr std::size_t item_size(DType dtype) {
  return dtype == DType::float64 ? 8 : dtype == DType::float32 ? 4 : 2;
}

[[gnu::always_inline]] inline float decode_float16(std::uint16_t bits) {
  const std::uint32_t magnitude = bits & 0x7fffu;
  const std::uint32_t new_bias = magnitude >= 0x7c00u ? 0x70000000u : 0x38000000u;
  const float value = magnitude < 0x400u ? static_cast<float>(magnitude) * 0x1p-24f
                                         : __builtin_bit_cast(float, (magnitude << 13) + new_bias);
  return __builtin_bit_cast(float, __builtin_bit_cast(std::uint32_t, value) | (bits & 0x8000u)
                                                                                  << 16);
}

// Sets one of an array's values to -inf.
inline void mask_value(void* data, DType dtype, std::size_t index) {
  if (dtype == DType::float64) {
    static_cast<double*>(data)[index] = -kInfinity;
  } else if (dtype == DType::float32) {
    static_cast<float*>(data)[index] = -std::numeric_limits<float>::infinity();
  } else {
    static_cast<std::uint16_t*>(data)[index] = dtype == DType::float16 ? 0xfc00 : 0xff80;
  }
}

// It fits two registers. Passed through memory, it stalled the start of every short row.
struct Values {
  const void* data = nullptr;
  std::uint32_t size = 0;
  DType dtype = DType::float32;

  Values() = default;
  [[gnu::always_inline]] Values(const void* first, std::size_t count, DType type)
      : data(first), size(static_cast<std::uint32_t>(count)), dtype(type) {}

  [[gnu::always_inline]] double operator[](std::size_t index) const {
    if (dtype == DType::float32) return static_cast<const float*>(data)[index];
    if (dtype == DType::float64) return static_cast<const double*>(data)[index];
    const std::uint16_t bits = static_cast<const std::uint16_t*>(data)[index];
    if (dtype == DType::float16) return decode_float16(bits);
    return __builtin_bit_cast(float, std::uint32_t{bits} << 16);
  }

  // Copies the values at index_of(0) to index_of(count - 1), keeping their dtype.
  template <class IndexOf>
  Values gather(std::size_t count, const IndexOf& index_of, void* out) const {
    const auto copy = [&]<class Word>(Word) {
      for (std::size_t i = 0; i < count; ++i) {
        static_cast<Word*>(out)[i] = static_cast<const Word*>(data)[index_of(i)];
      }
    };
    const std::size_t bytes = item_size(dtype);
    bytes == 8 ? copy(double{}) : bytes == 4 ? copy(float{}) : copy(std::uint16_t{});
    return {out, count, dtype};
  }

  // At most `count` values from `begin` on.
  Values slice(std::size_t begin, std::size_t count) const {
    const std::size_t left = size - begin;
    return {static_cast<const std::byte*>(data) + begin * item_size(dtype),
            count < left ? count : left, dtype};
  }
};

}  // namespace sbs
