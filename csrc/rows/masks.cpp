#include "rows/masks.hpp"

namespace sbs {
namespace {

// float16 ends at -65,504, so its masks lie above the first. Nobody's scores lie below the second.
constexpr double kMayBeMask = -6e4, kSurelyMask = -1e8;
constexpr double kUnderflowNats = 745;

// The nearest number with this many significant bits and an exponent up to `highest`.
double round_to_format(double value, int bits, int highest) {
  if (value == 0 || std::isinf(value)) return value;
  const int last_place = std::max(std::ilogb(value), 1 - highest) - (bits - 1);
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
  return std::ilogb(rounded) > highest ? value * kInfinity : rounded;
}

// Whether a row whose maximum may be a mask has been filled with one throughout.
bool is_filled_with(double max, Values row) {
  for (std::size_t i = 0; i < row.size; ++i) {
    if (row[i] == -kInfinity || (row[i] > kSurelyMask && row[i] != max)) return false;
  }
  return row.size > 1;
}

}  // namespace

Masks Masks::below(double bound) {
  Masks masks;
  masks.floors_ = {next_up(round_to_format(bound, 11, 15)), next_up(round_to_format(bound, 8, 127)),
                   next_up(round_to_format(bound, 24, 127)), next_up(bound)};
  return masks;
}

Masks Masks::usual(double temperature) {
  Masks masks;
  masks.floors_.fill(next_up(kMayBeMask));
  masks.reach_ = kUnderflowNats * temperature;
  masks.classified_below_ = next_up(kMayBeMask + masks.reach_);
  return masks;
}

bool Masks::is_settled(double max, DType dtype) const {
  return !needs_classifying(max, dtype) || max <= kSurelyMask;
}

Masks::Classification Masks::classify(Values row, DType dtype, Tiles& scratch,
                                      Workers& workers) const {
  scratch.scan_maxima(row, workers);
  const double max = scratch.max(), usual = floor(dtype);
  if (!scratch.valid()) return {usual, kNotFinite};
  if (is_settled(max, dtype)) return {usual};
  if (max > kMayBeMask) return {std::clamp(max - reach_, next_up(kSurelyMask), usual)};
  if (is_filled_with(max, row)) return {usual};
  return {usual,
          "are all at or below -6e4, where they could be masks or scores; pass mask_below to say "
          "which, such as -inf if they are scores"};
}

}  // namespace sbs
