#include "model/attention_plan.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace sbs {

AttentionPlan::AttentionPlan(std::span<const Part> parts, const SlotPool& pool,
                             std::size_t rows_per_group, std::span<const Rotary> rotaries)
    : pool_(pool) {
  for (const auto& [slots, is_prefill] : parts) {
    if (&slots->pool() != &pool) throw std::invalid_argument("the slots are another model's");
    const std::span<const Slot> list = slots->list();
    if (is_prefill && !list.empty()) add_prefill(list);
    for (std::size_t first = 0; !is_prefill && first < list.size(); first += rows_per_group) {
      add_group(list.subspan(first, std::min(rows_per_group, list.size() - first)));
    }
  }
  for (const Rotary& rotary : rotaries) {
    const std::size_t first = std::ranges::find(rotaries, rotary) - rotaries.begin();
    rotations_.push_back(first < rotations_.size() ? rotations_[first] : add_table(rotary));
  }
}

Rotation AttentionPlan::add_table(const Rotary& rotary) {
  const std::size_t pairs = rotary.frequencies.size();
  std::vector<float>& table = tables_.emplace_back(rows.size() * 2 * pairs);
  for (std::size_t r = 0; r < rows.size(); ++r) {
    for (std::size_t i = 0; i < pairs; ++i) {
      const float angle = static_cast<float>(rows[r].position) * rotary.frequencies[i];
      table[2 * r * pairs + i] = std::cos(angle) * rotary.scale;
      table[(2 * r + 1) * pairs + i] = std::sin(angle) * rotary.scale;
    }
  }
  return {table.data(), pairs};
}

void AttentionPlan::add_prefill(std::span<const Slot> slots) {
  prefills.push_back({rows.size(), slots.size(), add_path(kNoSlot, slots.back())});
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (i > 0 && pool_.parent(slots[i]) != slots[i - 1])
      throw std::invalid_argument("each row of a prefill follows the one before");
    rows.push_back({pool_.memory(slots[i]), pool_.position(slots[i])});
  }
}

void AttentionPlan::add_group(std::span<const Slot> slots) {
  Slot fork = slots.front();
  for (const Slot slot : slots) fork = common_ancestor(fork, slot);
  // The groups of a wide search often have one trunk.
  const bool is_same_trunk =
      !groups.empty() && fork != kNoSlot && groups.back().trunk.length > 0 &&
      paths[groups.back().trunk.start + groups.back().trunk.length - 1] == pool_.memory(fork);
  const Stretch trunk = is_same_trunk ? groups.back().trunk : add_path(kNoSlot, fork);
  groups.push_back({rows.size(), slots.size(), trunk});
  for (const Slot slot : slots) {
    rows.push_back({pool_.memory(slot), pool_.position(slot), add_path(fork, slot)});
    reads += trunk.length + rows.back().tail.length + 32;
  }
}

Slot AttentionPlan::common_ancestor(Slot a, Slot b) const {
  while (a != b) {
    if (a == kNoSlot || b == kNoSlot) return kNoSlot;
    Slot& deeper = pool_.position(a) > pool_.position(b) ? a : b;
    deeper = pool_.parent(deeper);
  }
  return a;
}

AttentionPlan::Stretch AttentionPlan::add_path(Slot after, Slot end) {
  const std::size_t start = paths.size();
  for (; end != after; end = pool_.parent(end)) paths.push_back(pool_.memory(end));
  std::reverse(paths.begin() + start, paths.end());
  return {start, paths.size() - start};
}

}  // namespace sbs
