// What one scan learns of a row: each tile's maximum and weight, and the sums above them.
#pragma once

#include <cmath>
#include <vector>

#include "base/workers.hpp"
#include "rows/levels.hpp"
#include "rows/shaped_row.hpp"

namespace sbs {

// A rough cost of reading a row and choosing from it, for deciding on threads.
inline double row_nanoseconds(std::size_t size) {
  return (size <= kTile ? 20 : 60) + 0.12 * static_cast<double>(size);
}

inline double next_up(double value) { return std::nextafter(value, kInfinity); }

// What is wrong with logits whose scan is not valid.
inline constexpr const char* kNotFinite = "contain NaN or +inf";

class Tiles {
 public:
  void scan(Values row, const Softmax& softmax, Workers& workers);

  // With the row's edits, and without what is `excluded`, which stands for the row's own.
  void scan(const ShapedRow&, const ExcludedBits& excluded, const Softmax&, Workers&);

  // Adds a tile that stands for values elsewhere, after a scan.
  void append(double max, double sum, const Softmax&);

  // The maxima alone. `total` is then 0, or NaN for an invalid row.
  void scan_maxima(Values row, Workers& workers) { scan(row, {.floor = kInfinity}, workers); }

  // Sums the row again under a new floor, reading only the tiles that reach it.
  void rescan(Values row, const Softmax& softmax);

  // The same from a band of the row that holds every logit at or above the floor.
  void rescan(const Band&, double floor);

  // Stands for a scan of a row that fits one tile.
  void hold_one(double max, double sum) {
    count_ = 1;
    max_ = max;
    total_ = sum;
  }

  // Records what is left of a tile.
  void update(std::size_t tile, double max, double sum, const Softmax& softmax);

  // Takes the best logit that is left as the new max(), in a row of several tiles.
  void rescale(const Softmax& softmax);

  // Picks a tile in proportion to its weight. `uniform(level)` gives each level's random number;
  // levels 0 and 1 lie within a tile.
  template <class Uniform>
  std::size_t draw(const Uniform& uniform) const {
    if (count_ == 1) return 0;
    return weights_.descend([&](const double* weights, std::size_t level) {
      return kernels().choose(weights, uniform(level + 2));
    });
  }

  std::size_t count() const { return count_; }
  const double* maxima() const { return count_ == 1 ? &max_ : maxima_.data(); }

  // The row's weight is total() * exp(max() / temperature). After a scan max() is the row's.
  double max() const { return max_; }
  double total() const { return total_; }
  bool valid() const { return !std::isnan(total_); }
  double max_if_valid() const { return valid() ? max_ : total_; }

 private:
  void resize(std::size_t count);
  void weigh_one(Values, ExcludedLines, const Softmax&);

  // Calls `body(first tile, its values and those of the next few)` on the workers' threads.
  template <class Body>
  void for_parts(Values row, Workers&, const Body&);

  double max_ = 0, total_ = 0;
  std::size_t count_ = 0;
  std::vector<double> maxima_, sums_;  // padded to whole lines; unused for one tile
  Levels<Sum> weights_;
  ExcludedBits hidden_;  // from the scan of a row with edits
  Buffer<Edit> included_edits_;
};

// Turns a row's logits into log-probabilities.
struct Normalizer {
  double max = 0, log_total = 0;

  static Normalizer of(const Tiles& tiles) {
    return {tiles.max(), kernels().short_rows.log(tiles.total())};
  }

  double log_prob(double logit, const Softmax& softmax) const {
    return log_softmax(logit, max, softmax.inverse_temperature, log_total);
  }
};

}  // namespace sbs
