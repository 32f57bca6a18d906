// Draws a row's indices without replacement, each in O(log V).
#pragma once

#include "rows/shaped_row.hpp"
#include "rows/truncation.hpp"

namespace sbs {

// One thread's working memory for sampling.
struct SamplingScratch {
  TileWeights tile;
  std::uint64_t tiles_weighed = 0;  // tells a row whether `tile` is still the one it weighed
  TopK top_k;
  Truncator truncator{top_k};
  Buffer<double> row_copy;
  double edited_tile[kTile];
  ExcludedBits not_forbidden;
};

class RowSampler {
 public:
  ShapedRow row;

  // Call it once `row` is filled in. Returns the highest logit that is not excluded, even if it is
  // below the floor; or NaN if one of those is NaN or +inf. Truncation does not see what is
  // excluded.
  double open(const Softmax& softmax, const Truncation& truncation, SamplingScratch& scratch,
              Workers& workers) {
    softmax_ = softmax.with_floor(row.floor);
    if (row.values.size <= kTile && (!truncation.any() || softmax.is_moderate())) {
      if (truncation.any()) cut_short_row(truncation, scratch);
      weigh(0, scratch);  // serves as the scan, and then for the first draw
      tiles_.hold_one(scratch.tile.max, scratch.tile.sum);
    } else if (truncation.any() || row.forbidden.empty()) {
      scan(truncation, scratch, workers);
    }
    if (!row.forbidden.empty()) gather_forbidden(scratch, workers);
    normalizer_ = Normalizer::of(tiles_);
    return tiles_.max_if_valid();
  }

  bool empty() const { return tiles_.total() == 0; }

  // Picks among what remains. `uniform(level)` gives each level's random number, from the bottom.
  template <class Uniform>
  std::uint32_t draw(const Uniform& uniform, SamplingScratch& scratch) {
    const std::size_t tile = tiles_.draw(uniform);
    if (tile * kTile >= row.values.size) [[unlikely]]
      return kForbidden;
    if (!is_weighed(tile, scratch)) weigh(tile, scratch);
    const std::size_t index = tile * kTile + kernels().pick(scratch.tile, uniform(1), uniform(0));
    // The bound matters only if another thread is overwriting the logits.
    return static_cast<std::uint32_t>(std::min<std::size_t>(index, row.values.size - 1));
  }

  // What remains depends on which indices were removed, and not on their order or on the scratch.
  void remove(std::uint32_t index, SamplingScratch&);
  void remove_all(const ExcludedBits& indices, SamplingScratch&);

  // Whether a child is neither masked nor excluded. Truncation may still have cut it.
  bool allows(std::uint32_t index) const {
    if (index == kForbidden) return !row.forbidden.empty();
    return index < row.values.size && !row.excluded.has(index) && row[index] >= row.floor;
  }

  double log_prob(std::uint32_t index) const {
    return index == kForbidden ? forbidden_log_prob_ : normalizer_.log_prob(row[index], softmax_);
  }

  // The probability that remains is remaining_weight() * exp(log_unit()). It can underflow as one.
  double remaining_weight() const { return tiles_.total(); }
  double log_unit() const { return normalizer_.log_prob(tiles_.max(), softmax_); }
  double remaining_share() const { return empty() ? 0 : remaining_weight() * std::exp(log_unit()); }

 private:
  bool is_weighed(std::size_t tile, const SamplingScratch& scratch) const {
    return weighed_in_ == &scratch && weighed_at_ == scratch.tiles_weighed && weighed_tile_ == tile;
  }

  void cut_short_row(const Truncation&, SamplingScratch&);
  void scan(const Truncation&, SamplingScratch&, Workers&);
  void gather_forbidden(SamplingScratch&, Workers&);

  void weigh(std::size_t tile, SamplingScratch& scratch) {
    kernels().weigh(row.tile(tile, scratch.edited_tile), row.excluded.in_tile(tile), softmax_,
                    scratch.tile);
    weighed_in_ = &scratch;
    weighed_at_ = ++scratch.tiles_weighed;
    weighed_tile_ = tile;
  }

  void update(std::size_t tile, const TileWeights& weighed) {
    tiles_.update(tile, weighed.max, weighed.sum, softmax_);
  }

  Softmax softmax_;
  Normalizer normalizer_;
  const SamplingScratch* weighed_in_ = nullptr;
  std::uint64_t weighed_at_ = 0;
  std::size_t weighed_tile_ = 0;
  double forbidden_log_prob_ = 0;
  Tiles tiles_;
};

}  // namespace sbs
