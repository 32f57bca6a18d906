#include "sampling/top_k.hpp"

#include "simd/dispatch.hpp"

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

std::span<const Ranked> TopK::select(Values row, std::size_t k) {
  if (k == 1) {
    const auto index = static_cast<std::uint32_t>(kernels().first_highest(row));
    if (index == row.size) return {};
    return {&(*items_.room_for(1) = {row[index], index}), 1};
  }
  if (4 * k > row.size) {
    Ranked* items = items_.room_for(row.size);
    return {items, sorter_.sort(row, k, items) ? k : 0};
  }
  std::uint32_t* indices = indices_.room_for(row.size + std::size_t{1});
  const std::size_t count = kernels().collect(row, lower_bound(row, k), k, indices);
  if (count < k) return {};  // only if another thread is overwriting the row
  Ranked* items = items_.room_for(count);
  return {items, sorter_.sort(row, {indices, count}, k, items) ? k : 0};
}

}  // namespace sbs
