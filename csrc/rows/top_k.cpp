#include "rows/top_k.hpp"

#include <cmath>

#include "simd/search/dispatch.hpp"

namespace sbs {

// k groups each hold a value at least as high as the k-th highest of their maxima. With 2k groups,
// about 1.4k values of the row reach that. Interleaved groups do as well on a sorted row.
double TopK::lower_bound(Values row, std::size_t k) {
  const std::size_t groups = divide_up(2 * k, kLine) * kLine;
  if (2 * groups > row.size) return -kInfinity;
  const Values maxima = kernels().fold_maxima(row, groups, maxima_.room_for(groups));
  Ranked* items = items_.room_for(groups);
  return sorter_.sort(maxima, k, items) ? items[k - 1].value : -kInfinity;
}

// Three standard deviations further down an even sample than where the k-th highest is expected.
std::optional<double> TopK::likely_bound(Values row, std::size_t k) {
  if (k < 512) return {};
  const std::size_t step = static_cast<std::size_t>(std::sqrt(k) / 3) | 1, size = row.size / step;
  const double expected = static_cast<double>(k) / step;
  const auto place = static_cast<std::size_t>(expected + 3 * std::sqrt(expected));
  if (size > 2 * k || 3 * place > 2 * size) return {};  // it would cost more than it saves
  const Values sample =
      row.gather(size, [step](std::size_t i) { return i * step; }, maxima_.room_for(size));
  Ranked* items = items_.room_for(size);
  if (!sorter_.sort(sample, place, items)) return {};
  return items[place - 1].value;
}

std::span<const std::uint32_t> TopK::collect(Values row, double bound, std::size_t k) {
  std::uint32_t* indices = indices_.room_for(row.size + std::size_t{1});
  return {indices, kernels().collect(row, bound, k, indices)};
}

std::span<const Ranked> TopK::select(Values row, std::size_t k) {
  if (k == 1) {
    const auto index = static_cast<std::uint32_t>(kernels().first_highest(row));
    if (index == row.size) return {};
    return {&(*items_.room_for(1) = {row[index], index}), 1};
  }
  std::span<const std::uint32_t> contenders;
  if (const auto bound = likely_bound(row, k)) contenders = collect(row, *bound, k);
  if (contenders.size() < k && 4 * k > row.size) {
    Ranked* items = items_.room_for(row.size);
    return {items, sorter_.sort(row, k, items) ? k : 0};
  }
  if (contenders.size() < k) contenders = collect(row, lower_bound(row, k), k);
  if (contenders.size() < k) return {};  // only if another thread is overwriting the row
  Ranked* items = items_.room_for(contenders.size());
  return {items, sorter_.sort(row, contenders, k, items) ? k : 0};
}

}  // namespace sbs
