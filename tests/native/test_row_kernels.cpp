// Norms, activations and rounding against their formulas, at sizes that leave part of a vector.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "check.hpp"
#include "model/dispatch.hpp"
#include "numbers.hpp"

namespace {

using namespace sbs;

constexpr std::size_t kRowSizes[] = {1, 3, 16, 37, 200};

TEST(norms) {
  for (const std::size_t size : kRowSizes) {
    for (const bool has_bias : {false, true}) {
      const Numbers row = normal(size, 1), gain = normal(size, 2), bias = normal(size, 3);
      const double mean = has_bias ? std::accumulate(row.begin(), row.end(), 0.) / size : 0;
      double variance = 0.01;
      for (const float x : row) variance += (x - mean) * (x - mean) / size;
      Numbers out(size);
      model_kernels().normalize(row.data(), size, gain.data(), has_bias ? bias.data() : nullptr,
                                0.01f, out.data());
      for (std::size_t i = 0; i < size; ++i) {
        const double expected =
            (row[i] - mean) / std::sqrt(variance) * gain[i] + has_bias * bias[i];
        CHECK(std::abs(out[i] - expected) < 1e-5);
      }
    }
  }
}

double activated(Activation kind, double x) {
  if (kind == Activation::relu) return std::max(x, 0.);
  if (kind == Activation::silu) return x / (1 + std::exp(-x));
  if (kind == Activation::gelu) return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

TEST(activations) {
  for (const Activation kind :
       {Activation::relu, Activation::silu, Activation::gelu, Activation::gelu_tanh}) {
    for (const std::size_t size : kRowSizes) {
      Numbers row = normal(size, 1), out(size), gated(size);
      for (std::size_t i = 0; i < size; ++i) row[i] *= std::pow(5, i % 7);
      const Numbers factors = normal(size, 2);
      model_kernels().activate(kind, row.data(), nullptr, size, out.data());
      model_kernels().activate(kind, row.data(), factors.data(), size, gated.data());
      for (std::size_t i = 0; i < size; ++i) {
        CHECK(std::abs(out[i] - activated(kind, row[i])) < 1e-6 * (1 + std::abs(row[i])));
        CHECK(gated[i] == out[i] * factors[i]);
      }
    }
    float fault = kNaN;
    model_kernels().activate(kind, &fault, nullptr, 1, &fault);
    CHECK(std::isnan(fault));
  }
}

TEST(rounding_takes_the_nearest_level) {
  for (const std::size_t size : kRowSizes) {
    const Numbers row = normal(size, 1), zeros(size);
    std::vector<std::uint8_t> levels(size);
    const float scale = model_kernels().quantize(row.data(), size, false, false, levels.data());
    for (std::size_t i = 0; i < size; ++i)
      CHECK(std::abs((levels[i] - 128) * scale - row[i]) <= 0.5001 * scale);
    CHECK(std::ranges::count(levels, 1) + std::ranges::count(levels, 255) > 0);
    CHECK(model_kernels().quantize(zeros.data(), size, false, false, levels.data()) == 0);
  }
}

TEST(hadamard_turns_whole_blocks_and_leaves_the_rest) {
  for (const std::size_t size : {5, 64, 150}) {
    const Numbers row = normal(size, 1);
    Numbers out = row;
    model_kernels().hadamard(out.data(), size, out.data());
    for (std::size_t i = 0; i < size; ++i) {
      const std::size_t first = i / 64 * 64;
      double expected = first + 64 > size ? row[i] : 0;
      for (std::size_t j = 0; first + 64 <= size && j < 64; ++j)
        expected += (std::popcount(i & j) % 2 ? -0.125 : 0.125) * row[first + j];
      CHECK(std::abs(out[i] - expected) < 1e-5);
    }
  }
}

}  // namespace
