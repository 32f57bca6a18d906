#include "rows/tiles.hpp"

namespace sbs {

void Tiles::resize(std::size_t count) {
  const std::size_t padded = divide_up(count, kLine) * kLine;
  maxima_.resize(padded);
  sums_.resize(padded);
  count_ = count;
  std::fill(maxima_.begin() + count - 1, maxima_.end(), -kInfinity);
  std::fill(sums_.begin() + count - 1, sums_.end(), 0);
}

template <class Body>
void Tiles::for_parts(Values row, Workers& workers, const Body& body) {
  const std::size_t threads = workers.threads_for(row_nanoseconds(row.size));
  workers.for_ranges(count_, threads, [&](std::size_t begin, std::size_t end, std::size_t) {
    body(begin, row.slice(begin * kTile, (end - begin) * kTile));
  });
}

void Tiles::weigh_one(Values row, ExcludedLines excluded, const Softmax& softmax) {
  TileWeights tile;  // its sum has the bits that a lane of the short-row kernels would give
  kernels().weigh(row, excluded, softmax, tile);
  hold_one(tile.max, tile.sum);
}

void Tiles::scan(Values row, const Softmax& softmax, Workers& workers) {
  if (row.size <= kTile) return weigh_one(row, nullptr, softmax);
  resize(divide_up(row.size, kTile));
  for_parts(row, workers, [&](std::size_t first, Values part) {
    kernels().scan(part, softmax, &maxima_[first], &sums_[first]);
  });
  rescale(softmax);
}

// The kernel passes over the edited values, and their weights are added afterwards.
void Tiles::scan(const ShapedRow& row, const ExcludedBits& excluded, const Softmax& softmax,
                 Workers& workers) {
  if (row.edits.empty() && excluded.empty()) return scan(row.values, softmax, workers);
  if (row.values.size <= kTile) {
    double room[kTile];
    return weigh_one(row.tile(0, room), excluded.in_tile(0), softmax);
  }
  resize(divide_up(row.values.size, kTile));
  std::ranges::fill(maxima_, -kInfinity);
  const std::span edits = row.edits.all();
  Edit* const included = included_edits_.room_for(edits.size());
  std::size_t count = 0;
  hidden_.clear();
  if (!edits.empty()) hidden_.add_all(excluded);
  for (const Edit& edit : edits) {
    if (excluded.has(edit.index)) continue;
    hidden_.add(edit.index, row.values.size);
    maxima_[edit.index / kTile] = std::max(maxima_[edit.index / kTile], edit.value);
    included[count++] = edit;
  }
  const ExcludedBits& hidden = edits.empty() ? excluded : hidden_;
  for_parts(row.values, workers, [&](std::size_t first, Values part) {
    kernels().scan_excluding(part, hidden.in_tile(first), softmax, &maxima_[first], &sums_[first]);
  });
  kernels().add_edits(included, count, softmax, maxima_.data(), sums_.data());
  rescale(softmax);
}

void Tiles::append(double max, double sum, const Softmax& softmax) {
  resize(count_ + 1);
  if (count_ == 2) {
    maxima_[0] = max_;
    sums_[0] = total_;
  }
  maxima_[count_ - 1] = max;
  sums_[count_ - 1] = sum;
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
