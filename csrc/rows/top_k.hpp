// The k highest values of a row.
#pragma once

#include <optional>

#include "rows/sorter.hpp"

namespace sbs {

class TopK {
 public:
  // Best first, with ties in index order; 1 <= k <= row.size. Empty if the row holds NaN. The
  // result lasts until the next call.
  std::span<const Ranked> select(Values row, std::size_t k);

  // Moves the best k of `items` to the front, in order. Ties keep their order.
  void sort(std::span<Ranked> items, std::size_t k) { sorter_.sort(items, k); }

  // A value that k of the row's reach, and not many more; or -inf if finding one would not pay.
  double lower_bound(Values row, std::size_t k);

 private:
  // The same for a large k, sooner, but fewer than k may reach it.
  std::optional<double> likely_bound(Values row, std::size_t k);
  std::span<const std::uint32_t> collect(Values row, double bound, std::size_t k);

  Sorter sorter_;
  Buffer<double> maxima_;
  Buffer<std::uint32_t> indices_;
  Buffer<Ranked> items_;
};

}  // namespace sbs
