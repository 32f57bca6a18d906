#include "sampling/tiles.hpp"

namespace sbs {

void Tiles::scan(Values row, const Softmax& softmax, Workers& workers) {
  if (row.size <= kTile) {
    TileWeights tile;  // its sum has the bits that a lane of the short-row kernels would give
    kernels().weigh(row, nullptr, softmax, tile);
    return hold_one(tile.max, tile.sum);
  }
  count_ = divide_up(row.size, kTile);
  const std::size_t padded = divide_up(count_, kLine) * kLine;
  maxima_.resize(padded);
  sums_.resize(padded);
  std::fill(maxima_.begin() + count_, maxima_.end(), -kInfinity);
  std::fill(sums_.begin() + count_, sums_.end(), 0);
  const std::size_t threads = workers.threads_for(row_nanoseconds(row.size));
  workers.for_ranges(count_, threads, [&](std::size_t begin, std::size_t end, std::size_t) {
    const Values part = row.slice(begin * kTile, (end - begin) * kTile);
    kernels().scan(part, softmax, &maxima_[begin], &sums_[begin]);
  });
  rescale(softmax);
}

void Tiles::rescan(Values row, const Softmax& softmax) {
  if (count_ == 1) return kernels().scan(row, softmax, &max_, &total_);
  for (std::size_t begin = 0; begin < count_;) {
    std::size_t end = begin;
    while (end < count_ && maxima_[end] >= softmax.floor) ++end;
    if (end > begin) {
      const Values run = row.slice(begin * kTile, (end - begin) * kTile);
      kernels().scan(run, softmax, &maxima_[begin], &sums_[begin]);
    }
    for (begin = end; begin < count_ && !(maxima_[begin] >= softmax.floor); ++begin) {
      sums_[begin] = 0;
    }
  }
  rescale(softmax);
}

// The sums go stale, but only `rescale` reads them, and a band's weights are too heavy to need
// that.
void Tiles::rescan(const Band& band, double floor) {
  kernels().tile_masses_from(band, floor, count_, weights_.reset(count_));
  weights_.build();
  total_ = weights_.root();
}

void Tiles::update(std::size_t tile, double max, double sum, const Softmax& softmax) {
  if (count_ == 1) return hold_one(max, sum);
  maxima_[tile] = max;
  sums_[tile] = sum;
  weights_.set(tile, sum > 0 ? sum * std::exp((max - max_) * softmax.inverse_temperature) : 0);
  total_ = weights_.root();
  // About e^-250: well before the tiles beyond kTileReach could matter.
  if (total_ < 1e-108) rescale(softmax);
}

void Tiles::rescale(const Softmax& softmax) {
  double* weights = weights_.reset(count_);
  max_ = kernels().rescale(maxima_.data(), sums_.data(), maxima_.size(), softmax, weights);
  weights_.build();
  total_ = weights_.root();
}

}  // namespace sbs
