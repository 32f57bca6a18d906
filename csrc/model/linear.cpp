#include "model/linear.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

#include "model/dispatch.hpp"
#include "model/require.hpp"

namespace sbs {
namespace {

// Copies the weights of `count` outputs, from those at `from` on, to rows that lie `stride` apart.
template <std::size_t kBytes>
void copy_dense(const Weights& part, const std::byte* from, std::size_t count, std::byte* to,
                std::size_t stride) {
  const std::ptrdiff_t across = part.output_stride, along = part.input_stride;
  for (std::size_t i = 0, inputs = part.inputs; i < inputs; ++i, from += along, to += kBytes) {
    for (std::size_t o = 0; o < count; ++o)
      std::memcpy(to + o * stride, from + std::ptrdiff_t(o) * across, kBytes);
  }
}

// Several threads may do this at once.
void raise_peaks(const float* row, std::size_t size, float* peaks) {
  for (std::size_t i = 0; i < size; ++i) {
    const std::atomic_ref peak(peaks[i]);
    for (float seen = peak; std::abs(row[i]) > seen;) {
      if (peak.compare_exchange_weak(seen, std::abs(row[i]))) break;
    }
  }
}

}  // namespace

std::byte* Arena::take(std::size_t bytes) {
  constexpr std::size_t kBlockBytes = 1 << 26;  // pages that stay unused cost nothing
  bytes = divide_up(bytes, 64) * 64;
  if (bytes > left_) {
    const std::size_t size = std::max(bytes, kBlockBytes);
    next_ = blocks_.emplace_back(allocate<std::byte>(size)).get();
    left_ = size;
  }
  left_ -= bytes;
  return std::exchange(next_, next_ + bytes);
}

Linear::Linear(Arena& arena, std::span<const Weights> parts, std::vector<float> input_scale,
               bool reads_relu, bool is_rotated)
    : is_rotated_(is_rotated), input_scale_(std::move(input_scale)) {
  require_fit(!parts.empty(), "a linear layer needs weights");
  const std::optional<DType> dtype = parts[0].dtype;
  const std::size_t inputs = parts[0].inputs;
  for (const Weights& part : parts) {
    require_fit(part.outputs > 0 && part.inputs == inputs && part.dtype == dtype &&
                    ((dtype && part.scales.empty()) || part.scales.size() == part.outputs) &&
                    (part.bias.empty() || part.bias.size() == part.outputs),
                "a linear layer's weights, scales and biases do not fit one another");
    outputs_ += part.outputs;
  }
  // 255 * 127 times as many would overflow a sum.
  require_fit(inputs > 0 && (dtype || inputs <= 1 << 16),
              "a linear layer needs inputs, and at most 65,536 in int8");
  require_fit(dtype != DType::float64, "weights cannot be float64");
  require_fit(input_scale_.empty() || input_scale_.size() == inputs, "one scale for each input");

  layout_ = PanelLayout(dtype, inputs, reads_relu && !is_rotated);
  std::byte* const panels = arena.take(layout_.bytes(outputs_));
  panels_ = panels;
  layout_.clear_spare_columns(panels, outputs_);
  for (std::size_t first = 0; const Weights& part : parts) {
    pack(part, first, panels);
    first += part.outputs;
  }
  layout_.finish(panels, outputs_);
}

void Linear::pack(const Weights& part, std::size_t first_column, std::byte* panels) const {
  constexpr std::size_t kTogether = 64;  // outputs, so that a transposed matrix is read by lines
  const std::size_t item = part.dtype ? item_size(*part.dtype) : 1;
  const bool is_dense = part.input_stride == std::ptrdiff_t(item) && part.inputs % 4 == 0;
  std::vector<std::byte> copies(is_dense ? 0 : kTogether * staged_bytes());
  for (std::size_t first = 0; first < part.outputs; first += kTogether) {
    const std::size_t count = std::min(kTogether, part.outputs - first);
    const std::byte* rows = part.data + std::ptrdiff_t(first) * part.output_stride;
    std::ptrdiff_t stride = part.output_stride;
    if (!is_dense) {
      const auto gather = item == 1 ? copy_dense<1> : item == 2 ? copy_dense<2> : copy_dense<4>;
      gather(part, rows, count, copies.data(), staged_bytes());
      rows = copies.data();
      stride = std::ptrdiff_t(staged_bytes());
    }
    for (std::size_t o = first; o < first + count; ++o, rows += stride) {
      require_fit(part.dtype || !std::memchr(rows, 0x80, part.inputs),
                  "an int8 weight is from -127 to 127");
      layout_.set_column(panels, first_column + o, rows, part.scales.empty() ? 1 : part.scales[o],
                         part.bias.empty() ? 0 : part.bias[o]);
    }
  }
}

float Linear::stage(const float* row, float* spare, std::byte* staged) const {
  if (peaks_) raise_peaks(row, inputs(), peaks_);
  if (!input_scale_.empty()) {
    std::transform(row, row + inputs(), input_scale_.begin(), spare, std::multiplies{});
    row = spare;
  }
  if (is_rotated_) {
    model_kernels().hadamard(row, inputs(), spare);
    row = spare;
  }
  if (is_int8()) return layout_.quantize(row, staged);
  std::memcpy(staged, row, inputs() * sizeof(float));
  return 1;
}

void Linear::multiply(const StagedRows& rows, const FloatRows& out, bool adds,
                      ThreadPool& threads) const {
  // Every panel reads all the rows of a block, so those must stay in the second cache.
  const std::size_t block_rows = std::clamp<std::size_t>((1 << 17) / layout_.steps(), 96, 384);
  const std::size_t width = layout_.panel_columns(), blocks = divide_up(rows.count, block_rows);
  for (std::size_t block = 0; block < blocks; ++block) {
    const std::size_t first = block * rows.count / blocks;
    const std::size_t count = (block + 1) * rows.count / blocks - first;
    // Reading a byte of the weights takes as long as using it for about twelve rows.
    const double nanoseconds = 0.002 * layout_.bytes(outputs_) * std::max<double>(count, 12);
    threads.for_ranges(divide_up(outputs_, width), nanoseconds, [&](auto begin, auto end, auto) {
      layout_.multiply(rows.rows(first, count), panels_ + layout_.bytes(begin * width),
                       std::min(end * width, outputs_) - begin * width,
                       out.rows(first, count).from_column(begin * width), adds);
    });
  }
}

void Linear::read_output(std::size_t output, float* out) const {
  layout_.read_column(panels_, output, out);
  if (is_rotated_) model_kernels().hadamard(out, inputs(), out);
}

}  // namespace sbs
