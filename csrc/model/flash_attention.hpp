// Attention for many queries or many keys, as two matmuls for each block of keys.
//
// The blocks start at position 0, so a query's bits depend on neither its neighbours nor on how
// much of its prompt was in the cache.
#pragma once

#include <span>

#include "model/attention_shape.hpp"
#include "model/key_blocks.hpp"
#include "model/thread_pool.hpp"

namespace sbs {

// Consecutive rows of a pass that read the same keys.
struct FlashRows {
  std::size_t first_row, count, first_position;
  const KeyBlocks* keys;
  std::size_t first_plane = 0;
  // For a prompt, whose rows read only up to themselves: the blocks that the rows lie in. A row
  // reads its own block from here, since int8's scales would depend on later tokens.
  const KeyBlocks* latest = nullptr;
  Rotation rotation = {};  // of the first row
};

class FlashAttention {
 public:
  // Blocks to pack, for every key head.
  struct Packing {
    KeyBlocks* blocks;
    std::size_t first_plane, first_block, end_block;
  };

  // `fill(packing's index, key head, first key, count, keys, values)` writes padded heads.
  template <class Fill>
  void pack(const AttentionShape&, std::span<const Packing>, ThreadPool&, const Fill& fill);

  // Writes the rows' outputs, whose heads lie side by side as those of the `queries` do.
  void attend(const AttentionShape&, std::size_t layer, std::span<const FlashRows>,
              const FloatRows& queries, const FloatRows& out, ThreadPool&);

 private:
  std::vector<Buffer<float>> scratch_;  // one for each worker
};

template <class Fill>
void FlashAttention::pack(const AttentionShape& shape, std::span<const Packing> packings,
                          ThreadPool& threads, const Fill& fill) {
  std::vector<std::pair<std::size_t, std::size_t>> blocks;
  for (std::size_t i = 0; i < packings.size(); ++i) {
    for (std::size_t b = packings[i].first_block; b < packings[i].end_block; ++b)
      blocks.emplace_back(i, b);
  }
  scratch_.resize(threads.size());
  const std::size_t size = shape.padded_size(), count = blocks.size() * shape.key_heads;
  threads.for_ranges(count, 40.0 * count * size, [&](auto begin, auto end, std::size_t worker) {
    float* const heads = aligned_room(scratch_[worker], (2 * kBlockKeys + 1) * size);
    for (std::size_t i = begin; i < end; ++i) {
      const auto [index, block] = blocks[i % blocks.size()];
      const Packing& packing = packings[index];
      const BlockLayout& layout = packing.blocks->layout(block);
      const std::size_t head = i / blocks.size();
      fill(index, head, block * kBlockKeys, layout.count, heads, heads + kBlockKeys * size);
      layout.pack(heads, packing.blocks->memory(packing.first_plane + head, block));
    }
  });
}

}  // namespace sbs
