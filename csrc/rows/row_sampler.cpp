#include "rows/row_sampler.hpp"

namespace sbs {

void RowSampler::cut_short_row(const Truncation& truncation, SamplingScratch& scratch) {
  if (row.values.size == 0) return;
  const ShortRow whole{row.tile(0, scratch.edited_tile), &softmax_, row.excluded.in_tile(0)};
  Cut cut = truncation.to_cut();
  kernels().short_rows.cut(&whole, 1, &cut);
  softmax_ = truncation.apply(cut, softmax_, row.values.dtype);
}

void RowSampler::scan(const Truncation& truncation, SamplingScratch& scratch, Workers& workers) {
  weighed_in_ = nullptr;
  if (truncation.any()) {
    const Values values = row.is_raw() ? row.values : row.copy_to(scratch.row_copy);
    scratch.truncator.scan(values, truncation, softmax_, tiles_, workers);
  } else {
    tiles_.scan(row, row.excluded, softmax_, workers);
  }
}

// The forbidden values are summed by themselves, since the total less the others would cancel.
// They then stand as one more tile.
void RowSampler::gather_forbidden(SamplingScratch& scratch, Workers& workers) {
  weighed_in_ = nullptr;
  ExcludedBits& others = scratch.not_forbidden = row.forbidden;
  others.invert();
  others.add_all(row.excluded);
  tiles_.scan(row, others, softmax_, workers);
  const double max = tiles_.max(), sum = tiles_.total();
  row.excluded.add_all(row.forbidden);
  tiles_.scan(row, row.excluded, softmax_, workers);
  tiles_.append(max, sum, softmax_);
  forbidden_log_prob_ = Normalizer::of(tiles_).log_prob(max, softmax_) + std::log(sum);
}

void RowSampler::remove(std::uint32_t index, SamplingScratch& scratch) {
  if (index == kForbidden) [[unlikely]] {
    if (!row.forbidden.empty()) tiles_.update(tiles_.count() - 1, -kInfinity, 0, softmax_);
    return;
  }
  const std::size_t tile = index / kTile;
  row.excluded.add(index, row.values.size);
  if (is_weighed(tile, scratch) && row[index] < scratch.tile.max) {
    kernels().drop(scratch.tile, index % kTile);
  } else {
    weigh(tile, scratch);
  }
  update(tile, scratch.tile);
}

void RowSampler::remove_all(const ExcludedBits& indices, SamplingScratch& scratch) {
  row.excluded.add_all(indices, [&](std::size_t tile) {
    weigh(tile, scratch);
    update(tile, scratch.tile);
  });
}

}  // namespace sbs
