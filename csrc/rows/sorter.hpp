// A stable sort, highest value first, that stops once the best k are in place.
#pragma once

#include <span>

#include "base/buffer.hpp"
#include "simd/search/kernels.hpp"

namespace sbs {

struct Ranked {
  Ranked() = default;
  Ranked(double score, std::uint32_t position) : value(score), index(position), grade(0) {}

  double value;
  std::uint32_t index;
  std::uint32_t grade;  // the sort's scratch, in what would be padding
};

// Each function returns false if it meets NaN, and leaves anything after the first k items.
class Sorter {
 public:
  bool sort(std::span<Ranked> items, std::size_t k);

  // Sorts a row's values into `out`, which has room for all that are sorted.
  bool sort(Values row, std::size_t k, Ranked* out);
  bool sort(Values row, std::span<const std::uint32_t> indices, std::size_t k, Ranked* out);

 private:
  // As many items as the kernels sort at once.
  struct Block {
    alignas(64) double values[kMaxGraded];
    std::uint32_t indices[kMaxGraded];
    SortKeys sorted;
  };

  // `item(i)` gives the items. `round` counts the passes that have failed to tell them apart.
  template <class Item>
  bool sort_into(Ranked* out, std::size_t count, std::size_t k, const Item& item);
  bool sort_in_place(Ranked* items, std::size_t count, std::size_t k, Ranked* spare, int round);
  template <class Item>
  bool sort_block(Ranked* out, std::size_t count, std::size_t k, const Item& item, int round);
  template <class Item>
  bool sort_buckets(Ranked* out, std::size_t count, std::size_t k, const Item& item,
                    Ranked* bucketed, Ranked* spare, int round);
  void settle_grades(Ranked* items, std::size_t count, std::size_t k, int round);

  Buffer<Block> block_;
  Buffer<std::uint16_t> buckets_;
  Buffer<Ranked> spare_;
};

}  // namespace sbs
