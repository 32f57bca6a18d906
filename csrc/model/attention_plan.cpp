#include "model/attention_plan.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace sbs {

AttentionPlan::AttentionPlan(std::span<const Part> parts, const SlotPool& pool,
                             std::size_t rows_per_group, std::span<const float> frequencies)
    : read_pool(&pool) {
  for (const auto& [own, source] : parts) {
    if (!own || &(source ? source : own)->pool() != &pool || (source && source->list().empty())) {
      throw std::invalid_argument("the slots to read must be some of this attention's");
    }
    owns_rows &= &own->pool() == &pool;
    const std::span<const Slot> list = own->list();
    for (std::size_t first = 0; first < list.size(); first += rows_per_group) {
      add_group(*own, list.subspan(first, std::min(rows_per_group, list.size() - first)), source);
    }
  }
  const std::size_t half = frequencies.size();
  rotations.resize(rows.size() * 2 * half);
  for (std::size_t r = 0; r < rows.size(); ++r) {
    for (std::size_t i = 0; i < half; ++i) {
      const float angle = static_cast<float>(rows[r].position) * frequencies[i];
      rotations[2 * r * half + i] = std::cos(angle);
      rotations[(2 * r + 1) * half + i] = std::sin(angle);
    }
  }
}

void AttentionPlan::add_group(const KvSlots& owner, std::span<const Slot> own,
                              const KvSlots* source) {
  Slot fork = source ? source->list().back() : own.front();
  if (!source) {
    for (const Slot slot : own) fork = common_ancestor(fork, slot);
  }
  // A source's groups all have one trunk.
  const bool is_same_trunk =
      !groups.empty() && fork != kNoSlot && groups.back().trunk.length > 0 &&
      paths[groups.back().trunk.start + groups.back().trunk.length - 1] == read_pool->memory(fork);
  const Stretch trunk = is_same_trunk ? groups.back().trunk : add_path(kNoSlot, fork);
  groups.push_back({rows.size(), own.size(), trunk});
  for (const Slot slot : own) {
    Row& row = rows.emplace_back(Row{owner.pool().memory(slot), owner.pool().position(slot)});
    if (!source) row.tail = add_path(fork, slot);
    reads += trunk.length + row.tail.length;
  }
}

Slot AttentionPlan::common_ancestor(Slot a, Slot b) const {
  while (a != b) {
    if (a == kNoSlot || b == kNoSlot) return kNoSlot;
    Slot& deeper = read_pool->position(a) > read_pool->position(b) ? a : b;
    deeper = read_pool->parent(deeper);
  }
  return a;
}

AttentionPlan::Stretch AttentionPlan::add_path(Slot after, Slot end) {
  const std::size_t start = paths.size();
  for (; end != after; end = read_pool->parent(end)) paths.push_back(read_pool->memory(end));
  std::reverse(paths.begin() + start, paths.end());
  return {start, paths.size() - start};
}

}  // namespace sbs
