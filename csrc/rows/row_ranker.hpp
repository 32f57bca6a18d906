// A row's indices on demand, in descending order of logit. Ties go to the lower index.
#pragma once

#include "rows/shaped_row.hpp"
#include "rows/tiles.hpp"

namespace sbs {

class RowRanker {
 public:
  ShapedRow row;

  // Leaves in `tiles` a scan of all of `row`, with what is excluded.
  void open_summing(const Softmax& softmax, Tiles& tiles, Workers& workers) {
    const bool needs_own_maxima = row.excluded.seems_mostly_excluded();
    if (needs_own_maxima) open(tiles, workers);
    const Softmax floored = softmax.with_floor(row.floor);
    row.edits.empty() ? tiles.scan(row.values, floored, workers)
                      : tiles.scan(row, {}, floored, workers);
    if (needs_own_maxima || !tiles.valid()) return;
    copy_maxima(tiles);
    has_loose_maxima_ = !row.excluded.empty();
    tighten();
  }

  // Leaves in `tiles` only the maximum and the validity of what is not excluded.
  void open(Tiles& tiles, Workers& workers) {
    tiles.scan(row, row.excluded, {.floor = kInfinity}, workers);
    copy_maxima(tiles);
    has_loose_maxima_ = false;
  }

  // The highest logit left, or -inf.
  double best() const { return maxima_.root(); }

  // The index of best(), which must be finite.
  std::uint32_t find() const { return look_in_best_tile().index; }

  std::uint32_t take() {
    const auto [index, runner_up] = look_in_best_tile();
    row.excluded.add(index, row.values.size);
    maxima_.set(index / kTile, runner_up);
    tighten();
    return index;
  }

 private:
  struct Found {
    std::uint32_t index;
    double runner_up;  // in its tile
  };

  void copy_maxima(const Tiles& tiles) {
    std::copy_n(tiles.maxima(), tiles.count(), maxima_.reset(tiles.count()));
    maxima_.build();
  }

  Found look_in_best_tile() const {
    const std::size_t tile = maxima_.descend([](const double* maxima, std::size_t) {
      return static_cast<std::size_t>(std::max_element(maxima, maxima + kLine) - maxima);
    });
    double room[kTile];
    const TileBest found = kernels().best(row.tile(tile, room), row.excluded.in_tile(tile));
    return {static_cast<std::uint32_t>(tile * kTile + found.position), found.runner_up};
  }

  // A loose maximum may be that of an excluded value. Few matter, so they are put right on demand.
  void tighten() {
    while (has_loose_maxima_ && best() > -kInfinity) {
      const std::uint32_t index = find();
      const double max = row.excluded.has(index) ? -kInfinity : row[index];
      if (!(max < best())) return;
      maxima_.set(index / kTile, max);
    }
  }

  Levels<Max> maxima_;
  bool has_loose_maxima_ = false;
};

}  // namespace sbs
