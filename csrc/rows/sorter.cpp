#include "rows/sorter.hpp"

#include <algorithm>
#include <cmath>

#include "simd/search/dispatch.hpp"

namespace sbs {
namespace {

constexpr std::size_t kMaxCounted = 24;  // above this, the network beats counting higher values
constexpr std::size_t kBucketSize = 128, kMinBuckets = 32, kMaxBuckets = 2048, kSampleSize = 256;
constexpr int kMaxRounds = 8;  // only values spread over many scales need more

bool is_higher(const Ranked& a, const Ranked& b) { return a.value > b.value; }

// The network sorts all of a block, where buckets can leave out what is not wanted.
bool suits_block(std::size_t count, std::size_t k) {
  return count <= kMaxGraded && (2 * k > count || count * kernels().registers_per_line <= 2048);
}

auto items_at(const Ranked* items) {
  return [items](std::size_t i) { return items[i]; };
}

// Calls `body(value_at)`, so that a loop over the row need not ask for its dtype.
template <class Body>
bool with_reader(Values row, const Body& body) {
  const auto reader = [](const auto* data) {
    return [data](std::size_t i) -> double { return data[i]; };
  };
  if (row.dtype == DType::float32) return body(reader(static_cast<const float*>(row.data)));
  if (row.dtype == DType::float64) return body(reader(static_cast<const double*>(row.data)));
  return body([row](std::size_t i) { return row[i]; });
}

// Cuts the range of the finite values into equal buckets, highest first. The first and last take
// whatever lies beyond, and the first takes NaN.
class Buckets {
 public:
  template <class Item>
  Buckets(std::size_t count, const Item& item, bool from_sample)
      : last_(static_cast<double>(std::clamp(count / kBucketSize, kMinBuckets, kMaxBuckets) - 1)) {
    double low = kInfinity, high = -kInfinity;
    const std::size_t step = from_sample ? count / kSampleSize | 1 : 1;
    for (std::size_t i = 0; i < count; i += step) {
      const double value = item(i).value;
      if (!std::isfinite(value)) continue;
      low = std::min(low, value);
      high = std::max(high, value);
    }
    origin_ = high >= low ? high : 0;
    scale_ = high - low > 1e-300 && high - low < 1e300 ? (last_ - 2) / (high - low) : 1;
  }

  std::size_t size() const { return static_cast<std::size_t>(last_) + 1; }

  std::uint16_t of(double value) const {
    const double place = (origin_ - value) * scale_ + 1;
    return static_cast<std::uint16_t>(std::min(last_, std::max(0.0, place)));
  }

 private:
  double last_, origin_, scale_;
};

}  // namespace

template <class Item>
bool Sorter::sort_block(Ranked* out, std::size_t count, std::size_t k, const Item& item,
                        int round) {
  auto& [values, indices, sorted] = *block_.room_for(1);
  std::fill_n(values + (count - 1) / kLine * kLine, kLine, -kInfinity);
  for (std::size_t i = 0; i < count; ++i) {
    const Ranked staged = item(i);
    if (std::isnan(staged.value)) return false;
    values[i] = staged.value;
    indices[i] = staged.index;
  }
  if (count <= kMaxCounted) {
    std::uint32_t places[kMaxCounted];
    kernels().rank(values, count, places);
    for (std::size_t i = 0; i < count; ++i) out[places[i]] = {values[i], indices[i]};
    return true;
  }

  kernels().sort_by_grade(values, count, sorted);
  const auto grade_at = [keys = sorted.keys](std::size_t i) { return keys[i] / kMaxGraded; };
  std::size_t needed = k;
  while (needed < count && grade_at(needed) == grade_at(k - 1)) ++needed;
  bool is_sorted = true;
  double previous = kInfinity;
  for (std::size_t i = 0; i < needed; ++i) {
    const std::uint32_t key = sorted.keys[i], position = key % kMaxGraded;
    const double value = values[position];
    out[i].value = value;
    out[i].index = indices[position];
    out[i].grade = key / kMaxGraded;
    is_sorted &= value <= previous;
    previous = value;
  }
  if (!is_sorted) settle_grades(out, needed, k, round);
  return true;
}

// Sorts each run of one grade that is out of order.
void Sorter::settle_grades(Ranked* items, std::size_t count, std::size_t k, int round) {
  for (std::size_t i = 1; i < count; ++i) {
    if (!is_higher(items[i], items[i - 1])) continue;
    std::size_t begin = i - 1, end = i + 1;
    while (begin > 0 && items[begin - 1].grade == items[i].grade) --begin;
    while (end < count && items[end].grade == items[i].grade) ++end;
    if (end - begin == 2) {
      std::swap(items[begin], items[i]);
    } else {
      sort_in_place(items + begin, end - begin, std::min(k, end) - begin, nullptr, round + 1);
    }
    i = end;
  }
}

// Deals the items into `bucketed`, which may be `out` or `spare`, and sorts a block at a time.
template <class Item>
bool Sorter::sort_buckets(Ranked* out, std::size_t count, std::size_t k, const Item& item,
                          Ranked* bucketed, Ranked* spare, int round) {
  const Buckets buckets(count, item, round == 0);
  std::uint16_t* bucket_of = buckets_.room_for(count);
  std::uint32_t ends[kMaxBuckets + 1];
  std::fill_n(ends, buckets.size() + 1, 0);
  for (std::size_t i = 0; i < count; ++i) ++ends[(bucket_of[i] = buckets.of(item(i).value)) + 1];
  for (std::size_t b = 0; b < buckets.size(); ++b) ends[b + 1] += ends[b];
  for (std::size_t i = 0; i < count; ++i) bucketed[ends[bucket_of[i]]++] = item(i);

  for (std::size_t b = 0, begin = 0; begin < k; begin = ends[b++]) {
    while (ends[b] == begin || (ends[b] < k && ends[b + 1] - begin <= 2 * kBucketSize)) ++b;
    const std::size_t size = ends[b] - begin, wanted = std::min(k - begin, size);
    if (size <= kMaxGraded) {
      if (!sort_block(out + begin, size, wanted, items_at(bucketed + begin), round)) return false;
    } else {
      if (bucketed != out) std::copy_n(bucketed + begin, size, out + begin);
      if (!sort_in_place(out + begin, size, wanted, spare + begin, round + 1)) return false;
    }
  }
  return true;
}

// Without `spare`, the items must fit a block.
bool Sorter::sort_in_place(Ranked* items, std::size_t count, std::size_t k, Ranked* spare,
                           int round) {
  if (!spare && round < kMaxRounds) {
    return sort_block(items, count, k, items_at(items), round);
  }
  const auto is_disorder = [](const Ranked& a, const Ranked& b) { return !(a.value >= b.value); };
  if (std::adjacent_find(items, items + count, is_disorder) == items + count) return true;
  if (round < kMaxRounds) {
    return sort_buckets(items, count, k, items_at(items), spare, spare, round);
  }
  if (std::any_of(items, items + count, [](const Ranked& a) { return std::isnan(a.value); })) {
    return false;
  }
  std::stable_sort(items, items + count, is_higher);
  return true;
}

template <class Item>
bool Sorter::sort_into(Ranked* out, std::size_t count, std::size_t k, const Item& item) {
  if (suits_block(count, k)) return sort_block(out, count, k, item, 0);
  return sort_buckets(out, count, k, item, out, spare_.room_for(count), 0);
}

bool Sorter::sort(std::span<Ranked> items, std::size_t k) {
  if (items.size() < 2 || k == 0) return true;
  Ranked* spare = suits_block(items.size(), k) ? nullptr : spare_.room_for(items.size());
  return sort_in_place(items.data(), items.size(), std::min(k, items.size()), spare, 0);
}

bool Sorter::sort(Values row, std::size_t k, Ranked* out) {
  return with_reader(row, [&](const auto& value_at) {
    return sort_into(out, row.size, k, [value_at](std::size_t i) {
      return Ranked(value_at(i), static_cast<std::uint32_t>(i));
    });
  });
}

bool Sorter::sort(Values row, std::span<const std::uint32_t> indices, std::size_t k, Ranked* out) {
  return with_reader(row, [&](const auto& value_at) {
    return sort_into(out, indices.size(), k, [value_at, indices](std::size_t i) {
      return Ranked(value_at(indices[i]), indices[i]);
    });
  });
}

}  // namespace sbs
