#include "model/stack.hpp"

#include <algorithm>
#include <functional>

#include "model/dispatch.hpp"
#include "model/require.hpp"

namespace sbs {
namespace {

void check_norm(const Norm& norm, std::size_t size) {
  require_fit(
      (!norm || norm.gain.size() == size) && (norm.bias.empty() || norm.bias.size() == size),
      "a norm does not fit what it normalises");
}

void check_attention(const Block& block, const AttentionShape& shape, std::size_t key_heads) {
  require_fit(block.first.outputs() == (shape.query_heads + 2 * key_heads) * shape.head_size &&
                  block.last.inputs() == shape.query_heads * shape.head_size,
              "an attention's linear layers do not fit its heads");
  check_norm(block.query_norm, shape.head_size);
  check_norm(block.key_norm, shape.head_size);
}

}  // namespace

void Norm::apply(const float* row, float* out) const {
  model_kernels().normalize(row, gain.size(), gain.data(), bias.empty() ? nullptr : bias.data(),
                            epsilon, out);
}

void Embedding::add_row(std::int64_t row, float* sums) const {
  require_fit(row >= 0 && std::size_t(row) < rows, "a token or a position is beyond its table");
  const std::size_t offset = std::size_t(row) * values.size * item_size(values.dtype);
  const Values numbers(static_cast<const std::byte*>(values.data) + offset, values.size,
                       values.dtype);
  for (std::size_t i = 0; i < numbers.size; ++i) sums[i] += float(numbers[i]);
}

void Stack::embed(std::int64_t token, std::size_t position, const Stack& decoder,
                  float* row) const {
  if (tied_scales.empty()) {
    std::fill_n(row, width(), 0.f);
    tokens.add_row(token, row);
  } else {
    require_fit(token >= 0 && std::size_t(token) < decoder.output.outputs(),
                "a token is beyond its table");
    decoder.output.read_output(token, row);
    std::transform(row, row + width(), tied_scales.begin(), row, std::multiplies{});
  }
  if (positions.rows > 0) positions.add_row(position, row);
}

std::size_t Stack::rows_for(std::size_t frames) const {
  for (const Convolution& each : convolutions) frames = divide_up(frames, each.stride);
  return frames;
}

// With the frames as rows, and one of zeros at each end, a window of three is one longer row.
void Stack::convolve(const float* features, std::size_t frames, const FloatRows& out,
                     ThreadPool& threads) const {
  Memory<float> input, output;
  const auto padded = [](Memory<float>& memory, std::size_t count, std::size_t channels) {
    memory = allocate<float>((count + 2) * channels);
    const FloatRows rows{memory.get() + channels, count, channels};
    std::fill_n(memory.get(), channels, 0.f);
    std::fill_n(rows[count], channels, 0.f);
    return rows;
  };
  FloatRows rows = padded(input, frames, convolutions.front().channels());
  for (std::size_t frame = 0; frame < frames; ++frame) {
    for (std::size_t c = 0; c < rows.stride; ++c) rows[frame][c] = features[c * frames + frame];
  }
  for (const Convolution& each : convolutions) {
    const std::size_t count = divide_up(rows.count, each.stride), size = each.linear.outputs();
    const StagedRows windows{reinterpret_cast<const std::byte*>(input.get()), count,
                             each.stride * rows.stride * sizeof(float)};
    rows = &each == &convolutions.back() ? out : padded(output, count, size);
    each.linear.multiply(windows, rows, false, threads);
    threads.for_ranges(count, 0.4 * count * size, [&](auto begin, auto end, auto) {
      for (std::size_t r = begin; r < end; ++r)
        model_kernels().activate(Activation::gelu, rows[r], nullptr, size, rows[r]);
    });
    input.swap(output);
  }
  for (std::size_t r = 0; positions.rows > 0 && r < out.count; ++r) positions.add_row(r, out[r]);
}

void Stack::check(const AttentionShape& own, const AttentionShape* cross,
                  const Stack& decoder) const {
  require_fit(tied_scales.empty() || (convolutions.empty() && decoder.width() == width()),
              "a tied embedding does not fit the decoder");
  std::size_t channels = tied_scales.empty() ? tokens.values.size : tied_scales.size();
  if (!convolutions.empty()) channels = convolutions[0].channels();
  for (const Convolution& each : convolutions) {
    require_fit(each.linear.inputs() == Convolution::kFrames * channels && !each.linear.is_int8() &&
                    each.stride >= 1 && each.stride <= Convolution::kFrames,
                "a convolution does not fit the one before it");
    channels = each.linear.outputs();
  }
  require_fit(channels == width() && (positions.rows == 0 || positions.values.size == width()),
              "the embeddings do not fit the layers");
  check_norm(first_norm, width());
  check_norm(last_norm, width());
  std::size_t own_layers = 0, cross_layers = 0;
  for (const Block& block : blocks) {
    require_fit(block.norm && block.first.inputs() == width() && block.last.outputs() == width(),
                "a block does not fit the model's width");
    check_norm(block.norm, width());
    check_norm(block.output_norm, width());
    if (block.kind == Block::Kind::self_attention) {
      check_attention(block, own, own.key_heads);
      ++own_layers;
    } else if (block.kind == Block::Kind::cross_attention) {
      require_fit(cross && !block.key_norm, "cross-attention needs an encoder, and has no keys");
      check_attention(block, *cross, 0);
      ++cross_layers;
    } else {
      require_fit(block.is_gated() || block.first.outputs() == block.last.inputs(),
                  "a feed-forward block's linear layers do not fit one another");
    }
  }
  require_fit(own_layers == own.layers() && cross_layers == (cross ? cross->layers() : 0),
              "the blocks do not fit the attentions' layers");
}

}  // namespace sbs
