#include "model/key_blocks.hpp"

#include <algorithm>

#include "model/dispatch.hpp"

namespace sbs {
namespace {

bool are_finite(const float* values, std::size_t count) {
  int faults = 0;
  for (std::size_t i = 0; i < count; ++i) faults |= values[i] - values[i] != 0;
  return !faults;
}

}  // namespace

BlockLayout::BlockLayout(std::optional<DType> dtype, std::size_t size, std::size_t count)
    : keys(dtype, size),
      values(dtype, count, true),
      size(size),
      count(count),
      keys_offset(dtype ? 0 : size * sizeof(float)),
      values_offset(keys_offset + keys.bytes(count)),
      bytes(divide_up(values_offset + values.bytes(size), 64) * 64) {}

void BlockLayout::pack(float* heads, std::byte* block) const {
  const ModelKernels& kernels = model_kernels();
  std::byte *const key_panels = block + keys_offset, *const value_panels = block + values_offset;
  float* const value_heads = heads + kBlockKeys * size;
  keys.clear_spare_columns(key_panels, count);
  values.clear_spare_columns(value_panels, size);
  float* const spare = heads + 2 * kBlockKeys * size;
  if (const std::optional<DType> dtype = keys.dtype()) {
    for (std::size_t k = 0; k < count; ++k) {
      kernels.stage_head(heads + k * size, size, {}, 1, *dtype, spare);
      // Even a weight of 0 would spread a NaN to the tokens before this one, so its score takes it.
      float* const value = value_heads + k * size;
      const bool is_sound = are_finite(value, size);
      if (!is_sound) std::fill_n(value, size, 0.f);
      keys.set_column(key_panels, k, spare, 1, is_sound ? 0 : kNaN);
    }
    // The keys' rows are free from here on.
    kernels.stage_head(value_heads, count * size, {}, 1, *dtype, heads);
    for (std::size_t i = 0; i < size; ++i) values.set_header(value_panels, i, 1);
  } else {
    kernels.center_heads(heads, count, size, reinterpret_cast<float*>(block));
    for (std::size_t k = 0; k < count; ++k) {
      auto* const levels = reinterpret_cast<std::uint8_t*>(spare);
      const float scale = kernels.quantize(heads + k * size, size, false, true, levels);
      keys.set_column(key_panels, k, levels, scale);
    }
    std::fill(value_heads + count * size, value_heads + 4 * values.steps() * size, 0.f);
    kernels.quantize_columns(value_heads, count, size, reinterpret_cast<std::int32_t*>(heads),
                             spare);
    for (std::size_t i = 0; i < size; ++i) values.set_header(value_panels, i, spare[i] / 255);
  }
  values.set_steps(value_panels, size, heads);
  keys.finish(key_panels, count);
  values.finish(value_panels, size);
}

void KeyBlocks::reset(std::optional<DType> dtype, std::size_t size, std::size_t planes,
                      std::size_t first_block, std::size_t end) {
  whole_ = BlockLayout(dtype, size, kBlockKeys);
  last_ = BlockLayout(dtype, size, end % kBlockKeys);
  planes_ = planes;
  first_block_ = first_block;
  end_ = end;
  plane_bytes_ = (end / kBlockKeys - first_block) * whole_.bytes + (last_.count ? last_.bytes : 0);
  if (bytes() > capacity_) {
    capacity_ = 0;
    memory_.reset(static_cast<std::byte*>(allocate_bytes(planes, plane_bytes_, 64)));
    capacity_ = bytes();
  }
}

}  // namespace sbs
