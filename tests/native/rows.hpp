// Rows in every dtype, at odd lengths and alignments, and the scalar twin of their weights.
#pragma once

#include <cstring>
#include <random>

#include "constraints/rules.hpp"

namespace sbs::rows {

constexpr double kTemperature = 0.7, kMaskBelow = -6;
inline const Softmax softmax = make_softmax(kTemperature).with_floor(std::nextafter(kMaskBelow, 0));

// A float16 or bfloat16 of magnitude below 8, subnormal ones included.
inline std::uint16_t random_half(DType dtype, std::mt19937& random) {
  const bool is_float16 = dtype == DType::float16;
  const unsigned top = is_float16 ? 0x4800 : 0x4100, usual = is_float16 ? 0x1000 : 0x200;
  return (random() % 2 << 15) | (top - 1 - random() % (random() % 8 ? usual : top));
}

// Each row ends where its memory does, so that a sanitizer sees any read past it.
template <class Check>
void for_rows(const Check& check) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal(0, 3);
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (const std::size_t size : {1, 7, 16, 17, 63, 255, 256, 257, 1000, 4099}) {
      for (const std::size_t offset : {0, 1, 5}) {
        const std::size_t item = item_size(dtype);
        std::vector<std::byte> memory((offset + size) * item);
        std::byte* first = memory.data() + offset * item;
        for (std::size_t i = 0; i < size; ++i) {
          const double wide = normal(random);
          const float narrow = static_cast<float>(wide);
          const std::uint16_t half = random_half(dtype, random);
          const void* source = item == 8   ? &wide
                               : item == 4 ? static_cast<const void*>(&narrow)
                                           : &half;
          std::memcpy(first + i * item, source, item);
          if (random() % 5 == 0) mask_value(first, dtype, i);
        }
        check(Values{first, size, dtype});
      }
    }
  }
}

inline std::vector<double> read_all(Values row) {
  std::vector<double> values(row.size);
  for (std::size_t i = 0; i < row.size; ++i) values[i] = row[i];
  return values;
}

inline double weight(double logit, double max) {
  return logit > kMaskBelow ? std::exp((logit - max) / kTemperature) : 0;
}

inline bool is_close(double actual, double expected, DType dtype) {
  // A float's gap to the maximum is rounded, which costs most for the lightest weights.
  return std::abs(actual - expected) <= expected * (dtype == DType::float64 ? 1e-14 : 4e-6);
}

}  // namespace sbs::rows
