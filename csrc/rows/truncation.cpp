#include "rows/truncation.hpp"

namespace sbs {
namespace {

double rounding_of(DType dtype) {
  return dtype == DType::float64 ? kRoundingOfSums<double> : kRoundingOfSums<float>;
}

}  // namespace

double Truncation::min_p_floor(double max, const Softmax& softmax, DType dtype) const {
  return max + (std::log(min_p) - rounding_of(dtype)) * softmax.temperature;
}

void Truncator::scan(Values row, const Truncation& truncation, Softmax& softmax, Tiles& tiles,
                     Workers& workers) {
  if (truncation.top_k > 0 && truncation.top_k < row.size) {
    const auto best = top_k_.select(row, truncation.top_k);
    if (!best.empty()) softmax.floor = std::max(softmax.floor, best.back().value);
  }
  const bool min_p_alone = truncation.top_p == 1 && truncation.min_p > 0;
  if (min_p_alone) {
    tiles.scan_maxima(row, workers);
  } else {
    tiles.scan(row, softmax, workers);
  }
  if (!tiles.valid() || tiles.max() < softmax.floor) return;

  double floor = softmax.floor;
  if (truncation.top_p < 1) floor = nucleus_floor(row, truncation.top_p, softmax, tiles);
  if (truncation.min_p > 0) {
    floor = std::max(floor, truncation.min_p_floor(tiles.max(), softmax, row.dtype));
  }
  if (floor > softmax.floor || min_p_alone) {
    softmax.floor = floor;
    truncation.top_p < 1 ? tiles.rescan(head_, floor) : tiles.rescan(row, softmax);
  }
}

// The highest logit such that those at or above it hold top_p of the weight.
double Truncator::nucleus_floor(Values row, double top_p, const Softmax& softmax,
                                const Tiles& tiles) {
  head_.make_room(row.size);
  const double needed = top_p * (1 - rounding_of(row.dtype)) * tiles.total();
  const double tail = tiles.total() - needed;
  // All the logits below this one together weigh less than the tail.
  const double certain = std::max(
      softmax.floor, tiles.max() + softmax.temperature * std::log(tail / (2.0 * row.size)));
  const auto gather_from = [&](double low) {
    kernels().gather_band(row, {low, kInfinity, 1, tiles.maxima()}, softmax, tiles.max(), head_);
  };
  const double guess = guess_nucleus_floor(row, tail, certain, softmax, tiles);
  gather_from(guess);
  if (head_.mass < needed && guess > certain) gather_from(certain);
  return find_cut(needed, softmax, tiles.max());
}

// A logit that probably lies a little below the cut. The tail is many light tokens, so one line
// in sixteen estimates it well.
double Truncator::guess_nucleus_floor(Values row, double tail, double certain,
                                      const Softmax& softmax, const Tiles& tiles) {
  if (tiles.count() < 8) return certain;
  double low = certain, high = tiles.max() + softmax.temperature * std::log(tail / kLine);
  high = std::min(high, tiles.max());
  kernels().gather_band(row, {softmax.floor, high, kLine, nullptr}, softmax, tiles.max(), head_);
  for (int step = 0; step < 6 && low < high; ++step) {
    const double middle = low / 2 + high / 2;
    const double sampled_tail = kLine * (head_.mass - kernels().mass_from(head_, middle));
    (sampled_tail < 0.85 * tail ? low : high) = middle;
  }
  return low;
}

// Bisects the head's range, dropping the logits outside it after every few steps.
double Truncator::find_cut(double needed, const Softmax& softmax, double max) {
  near_cut_.make_room(head_.size);
  const Band* band = &head_;
  while (band->min < band->max) {
    double low = band->min, high = next_up(band->max), above = 0;
    for (int step = 0; step < 4; ++step) {
      const double middle = std::min(std::max(low / 2 + high / 2, next_up(low)), band->max);
      const double mass = kernels().mass_from(*band, middle);
      if (mass >= needed) {
        low = middle;
      } else {
        high = middle;
        above = mass;
      }
    }
    needed -= above;
    const Values logits{band->logits, band->size, band->dtype};
    kernels().gather_band(logits, {low, high, 1, nullptr}, softmax, max, near_cut_);
    band = &near_cut_;
  }
  return band->max;
}

void Truncator::OwnedBand::make_room(std::size_t values) {
  logits = logit_memory.room_for(values + 2 * kLine);
  weights = weight_memory.room_for(values + 2 * kLine);
  tile_ends = end_memory.room_for(divide_up(values, kTile));
}

}  // namespace sbs
