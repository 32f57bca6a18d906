// Each matmul against a scalar twin, and the same bits whatever rows and threads come with a row.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "check.hpp"
#include "model/dispatch.hpp"
#include "model/linear.hpp"
#include "numbers.hpp"

namespace {

using namespace sbs;

// Random weights in one type, which are stored transposed.
struct Layer {
  Layer(std::optional<DType> dtype, std::size_t outputs, std::size_t inputs)
      : bias(normal(outputs, 1)), values(normal(outputs * inputs, 2)) {
    const std::size_t size = dtype ? item_size(*dtype) : 1;
    bytes.resize(values.size() * size);
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::uint32_t bits = std::bit_cast<std::uint32_t>(values[i]);
      if (!dtype) bits = std::clamp(int(values[i] * 100), -127, 127);
      if (dtype == DType::bfloat16) bits >>= 16;
      if (dtype == DType::float16) bits &= 0xbfff;
      std::memcpy(&bytes[i * size], &bits, size);
      values[i] = dtype ? Values(&bytes[i * size], 1, *dtype)[0] : std::int8_t(bits);
    }
    if (!dtype) scales = normal(outputs, 3);
    weights = {bytes.data(), outputs, inputs, std::ptrdiff_t(size), std::ptrdiff_t(size * outputs),
               dtype,        scales,  bias};
  }

  double twin(const float* row, std::size_t output) const {
    double sum = 0;
    for (std::size_t i = 0; i < weights.inputs; ++i)
      sum += double(row[i]) * values[i * weights.outputs + output];
    return sum * (scales.empty() ? 1 : scales[output]) + bias[output];
  }

  Numbers bias, values, scales;
  std::vector<std::byte> bytes;
  Weights weights;
};

Numbers product(const Linear& linear, std::span<const float> rows, std::size_t threads = 1,
                std::optional<float> added_to = {}) {
  const std::size_t count = rows.size() / linear.inputs(), stride = linear.staged_bytes();
  std::vector<std::byte> staged(count * stride);
  Numbers scales(count), spare(linear.inputs()),
      out(count * linear.outputs(), added_to.value_or(7));
  for (std::size_t r = 0; r < count; ++r)
    scales[r] = linear.stage(&rows[r * linear.inputs()], spare.data(), &staged[r * stride]);
  ThreadPool pool(threads);
  linear.multiply({staged.data(), count, stride, scales.data()},
                  {out.data(), count, linear.outputs()}, added_to.has_value(), pool);
  return out;
}

// Whole numbers that reach the top level in each row, so that int8 has nothing to round.
Numbers whole_rows(std::size_t count, std::size_t size, bool are_positive) {
  Numbers rows = normal(count * size, 4);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const float top = are_positive ? 255 : 127;
    rows[i] = std::clamp(std::round(rows[i] * top), are_positive ? 0 : -top, top);
    if (i % size == 0) rows[i] = top;
  }
  return rows;
}

void check_products(std::optional<DType> dtype, bool reads_relu = false) {
  for (const auto& [outputs, inputs] : {std::pair{1, 1}, {7, 5}, {48, 64}, {101, 70}}) {
    const Layer layer(dtype, outputs, inputs);
    Arena arena;
    const Linear linear(arena, {&layer.weights, 1}, {}, reads_relu);
    const Numbers rows = whole_rows(27, inputs, reads_relu), all = product(linear, rows);
    for (std::size_t i = 0; i < all.size(); ++i) {
      const double expected = layer.twin(&rows[i / outputs * inputs], i % outputs);
      CHECK(std::abs(all[i] - expected) < 1e-6 * std::abs(expected) + 2e-3);
    }
    Numbers weights(inputs);
    linear.read_output(outputs - 1, weights.data());
    CHECK(weights.back() == layer.values.back() * (dtype ? 1 : layer.scales.back()));
    for (std::size_t count = 1; count <= 13; ++count) {
      const Numbers last = product(linear, std::span(rows).last(count * inputs));
      CHECK(std::equal(last.begin(), last.end(), all.end() - last.size()));
    }
    const Numbers added = product(linear, rows, 1, 3);
    for (std::size_t i = 0; i < all.size(); ++i) CHECK(added[i] == all[i] + 3);
  }
}

TEST(float_matmuls) {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) check_products(dtype);
}

TEST(int8_matmuls) {
  const MatmulKernel* const chosen = chosen_int8_matmul;
  for (const MatmulKernel* kernel : supported_int8_matmuls()) {
    chosen_int8_matmul = kernel;
    for (const bool reads_relu : {false, true}) check_products(std::nullopt, reads_relu);
  }
  chosen_int8_matmul = chosen;
}

TEST(layers_side_by_side_on_threads) {
  const Layer left(std::nullopt, 150, 256), right(std::nullopt, 37, 256);
  const Weights parts[] = {left.weights, right.weights};
  Arena arena;
  const Linear both(arena, parts), second(arena, {&right.weights, 1});
  const Numbers rows = normal(400 * 256, 5), together = product(both, rows, 3);
  CHECK(together == product(both, rows));
  const Numbers alone = product(second, std::span(rows).last(256));
  CHECK(std::equal(alone.begin(), alone.end(), together.end() - 37));
}

TEST(a_row_that_is_not_finite_gives_nan_in_int8) {
  const Layer layer(std::nullopt, 3, 20);
  Arena arena;
  const Linear linear(arena, {&layer.weights, 1});
  for (const float fault : {kNaN, kInfinity}) {
    Numbers rows = normal(40, 6);
    rows[18] = fault;
    const Numbers out = product(linear, rows);
    CHECK(std::isnan(out[2]) && std::isfinite(out[3]));
  }
}

TEST(a_linear_layer_checks_its_weights) {
  Layer layer(std::nullopt, 3, 4);
  const Layer wider(std::nullopt, 3, 5);
  const Weights uneven[] = {layer.weights, wider.weights};
  Arena arena;
  CHECK(is_refused([&] { Linear(arena, uneven); }));
  CHECK(is_refused([&] { Linear(arena, {&layer.weights, 1}, Numbers(5)); }));
  layer.bytes[7] = std::byte{128};
  CHECK(is_refused([&] { Linear(arena, {&layer.weights, 1}); }));
}

}  // namespace
