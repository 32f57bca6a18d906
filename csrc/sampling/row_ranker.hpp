// A row's indices on demand, in descending order of logit. Ties go to the lower index.
#pragma once

#include "sampling/shaped_row.hpp"
#include "sampling/tiles.hpp"

namespace sbs {

class RowRanker {
 public:
  ShapedRow row;

  // Leaves in `tiles` a scan of all of `row`, with what is taken; or with `Sums::none`, one for the
  // maximum and the validity of the rest.
  enum class Sums { all, none };
  void open(Sums sums, const Softmax& softmax, Tiles& tiles, Workers& workers) {
    const Softmax summing = softmax.with_floor(row.floor), idle = softmax.with_floor(kInfinity);
    const std::size_t count = Tiles::count_for(row.values.size);
    double* maxima = maxima_.reset(count);
    const bool sums_taken = sums == Sums::all && !row.taken.empty();
    if (sums_taken && row.edits.empty()) {
      tiles.scan_beside(row.values, row.taken, maxima, summing, workers);
    } else {
      tiles.scan(row, row.taken, sums == Sums::all && !sums_taken ? summing : idle, workers);
      std::copy_n(tiles.maxima(), count, maxima);
      if (sums_taken) tiles.scan(row, {}, summing, workers);
    }
    maxima_.build();
  }

  // The highest logit left, or -inf.
  double best() const { return maxima_.root(); }

  struct Best {
    std::uint32_t index;
    double runner_up;  // in its tile
  };

  // Where best() lies, which must be finite.
  Best find() const {
    const std::size_t tile = maxima_.descend([](const double* maxima, std::size_t) {
      return static_cast<std::size_t>(std::max_element(maxima, maxima + kLine) - maxima);
    });
    double room[kTile];
    const TileBest found = kernels().best(row.tile(tile, room), row.taken.in_tile(tile));
    return {static_cast<std::uint32_t>(tile * kTile + found.position), found.runner_up};
  }

  std::uint32_t take() {
    const auto [index, runner_up] = find();
    row.taken.add(index, row.values.size);
    maxima_.set(index / kTile, runner_up);
    return index;
  }

 private:
  Levels<Max> maxima_;
};

}  // namespace sbs
