#include "sampling/row_sampler.hpp"

#include <cstring>

namespace sbs {
namespace {

// A copy of the row with -inf at the banned indices.
Values mask_copy(Values row, std::span<const std::uint32_t> banned, Buffer<double>& memory) {
  void* copy = memory.room_for(row.size);
  std::memcpy(copy, row.data, row.size * item_size(row.dtype));
  for (const std::uint32_t index : banned) mask_value(copy, row.dtype, index);
  return {copy, row.size, row.dtype};
}

}  // namespace

void RowSampler::cut_short_row(const Truncation& truncation) {
  if (row_.size == 0) return;
  const ShortRow row{row_, &softmax_, taken_.in_tile(0)};
  Cut cut = truncation.to_cut();
  kernels().short_rows.cut(&row, 1, &cut);
  softmax_ = truncation.apply(cut, softmax_, row_.dtype);
}

void RowSampler::scan(const Truncation& truncation, std::span<const std::uint32_t> banned,
                      SamplingScratch& scratch, Workers& workers) {
  weighed_in_ = nullptr;
  if (truncation.any()) {
    const Values allowed = banned.empty() ? row_ : mask_copy(row_, banned, scratch.row_copy);
    return scratch.truncator.scan(allowed, truncation, softmax_, tiles_, workers);
  }
  tiles_.scan(row_, softmax_, workers);
  if (!banned.empty() && tiles_.valid()) {
    for (const std::uint32_t index : banned) {
      if (!is_weighed(index / kTile, scratch)) weigh(index / kTile, scratch);
      update(index / kTile, scratch.tile);
    }
    tiles_.rescale(softmax_);  // the maximum may have been banned
  }
}

void RowSampler::remove(std::uint32_t index, SamplingScratch& scratch) {
  const std::size_t tile = index / kTile;
  taken_.add(index, row_.size);
  if (is_weighed(tile, scratch) && row_[index] < scratch.tile.max) {
    kernels().drop(scratch.tile, index % kTile);
  } else {
    weigh(tile, scratch);
  }
  update(tile, scratch.tile);
}

void RowSampler::remove_all(const Taken& indices, SamplingScratch& scratch) {
  taken_.add_all(indices, [&](std::size_t tile) {
    weigh(tile, scratch);
    update(tile, scratch.tile);
  });
}

}  // namespace sbs
