#include "model/attention_shape.hpp"

#include <algorithm>

#include "model/require.hpp"

namespace sbs {

void AttentionShape::check() const {
  const auto is_sane = [](std::size_t count) { return count > 0 && count <= 1 << 12; };
  require_fit(is_sane(query_heads) && is_sane(key_heads) && is_sane(head_size) && is_sane(layers()),
              "attention takes from 1 to 4,096 layers, heads and numbers in a head");
  require_fit(query_heads % key_heads == 0, "each key head serves as many queries");
  require_fit(windows.size() == layers(), "one window for each layer");
  require_fit(rotaries.empty() || rotaries.size() == layers(),
              "one rotary embedding for each layer");
  for (const Rotary& each : rotaries)
    require_fit(2 * each.frequencies.size() <= head_size, "a head has too few pairs to rotate");
  require_fit(bias.empty() || bias.size() % (2 * query_heads) == query_heads,
              "an odd number of biases for each query head");
}

void AttentionShape::add_bias(std::size_t head, std::size_t position, std::size_t first_key,
                              std::size_t count, float* scores) const {
  if (bias.empty()) return;
  const std::ptrdiff_t offsets = std::ssize(bias) / query_heads, size = count;
  const std::ptrdiff_t start = std::ptrdiff_t(first_key) - std::ptrdiff_t(position) + offsets / 2;
  const float* const table = &bias[head * offsets];
  // Keys beyond the table's reach get the bias at its end.
  const std::ptrdiff_t near = std::clamp<std::ptrdiff_t>(-start, 0, size);
  const std::ptrdiff_t far = std::clamp(offsets - start, near, size);
  const float before = table[0], after = table[offsets - 1];
  for (std::ptrdiff_t i = 0; i < near; ++i) scores[i] += before;
  for (std::ptrdiff_t i = near; i < far; ++i) scores[i] += table[start + i];
  for (std::ptrdiff_t i = far; i < size; ++i) scores[i] += after;
}

}  // namespace sbs
