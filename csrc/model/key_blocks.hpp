// The keys and values of consecutive tokens, packed as the weights of flash attention's matmuls.
#pragma once

#include <optional>

#include "base/buffer.hpp"
#include "model/panel_layout.hpp"

namespace sbs {

// Up to kBlockKeys keys of one head as the columns of one matmul, and their values as the inputs of
// another. In int8 the keys lose their mean, which would take most of their range. Each key has a
// scale, and so has each column of the values.
struct BlockLayout {
  BlockLayout() = default;
  // `dtype` is none for int8. `size` is that of a head, padded to whole lines.
  BlockLayout(std::optional<DType> dtype, std::size_t size, std::size_t count);

  // `heads` has kBlockKeys rows for the keys, as many for the values, and a spare one. It changes
  // them all.
  void pack(float* heads, std::byte* block) const;

  PanelLayout keys, values;
  std::size_t size = 0, count = 0;
  std::size_t keys_offset = 0, values_offset = 0, bytes = 0;  // the mean comes first
};

// Blocks start at multiples of kBlockKeys. A plane is one head of one layer.
class KeyBlocks {
 public:
  // Makes room for the keys from the start of `first_block` up to position `end`.
  void reset(std::optional<DType> dtype, std::size_t size, std::size_t planes,
             std::size_t first_block, std::size_t end);

  std::size_t first_block() const { return first_block_; }
  std::size_t end_block() const { return divide_up(end_, kBlockKeys); }
  std::size_t bytes() const { return planes_ * plane_bytes_; }

  const BlockLayout& layout(std::size_t block) const {
    return (block + 1) * kBlockKeys <= end_ ? whole_ : last_;
  }
  std::byte* memory(std::size_t plane, std::size_t block) const {
    return memory_.get() + plane * plane_bytes_ + (block - first_block_) * whole_.bytes;
  }

 private:
  BlockLayout whole_, last_;
  std::size_t planes_ = 0, first_block_ = 0, end_ = 0, plane_bytes_ = 0, capacity_ = 0;
  Memory<std::byte> memory_;
};

}  // namespace sbs
