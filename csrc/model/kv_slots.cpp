#include "model/kv_slots.hpp"

#include <algorithm>
#include <stdexcept>

namespace sbs {

std::size_t SlotPool::in_use() const {
  const std::lock_guard lock(mutex_);
  return in_use_;
}

std::size_t SlotPool::vacant() const {
  const std::lock_guard lock(mutex_);
  return vacant_.size();
}

void SlotPool::trim() {
  const std::lock_guard lock(mutex_);
  std::vector<std::size_t> counts(blocks_.size());
  for (const Slot slot : vacant_) {
    if (++counts[slot / kBlock] == kBlock) blocks_[slot / kBlock].reset();
  }
  std::erase_if(vacant_, [&](Slot slot) { return !blocks_[slot / kBlock]; });
  std::ranges::make_heap(vacant_, std::greater{});
}

Slot SlotPool::add(Slot parent) {
  const std::lock_guard lock(mutex_);
  if (vacant_.empty()) grow();
  std::ranges::pop_heap(vacant_, std::greater{});
  const Slot slot = vacant_.back();
  vacant_.pop_back();
  nodes_[slot] = {parent, parent == kNoSlot ? 0 : position(parent) + 1, 1};
  if (parent != kNoSlot) ++nodes_[parent].holders;
  ++in_use_;
  return slot;
}

void SlotPool::grow() {
  const std::size_t block = std::find(blocks_.begin(), blocks_.end(), nullptr) - blocks_.begin();
  const std::size_t first = block * kBlock, end = first + kBlock;
  if (end >= kNoSlot) throw std::length_error("a model holds at most 2**32 - 1 tokens");
  if (end > vacant_.capacity()) {  // so that releasing never allocates
    nodes_.reserve(2 * end);
    vacant_.reserve(2 * end);
  }
  if (block == blocks_.size()) blocks_.emplace_back();
  nodes_.resize(blocks_.size() * kBlock);
  blocks_[block] = allocate<CacheLine>(kBlock * slot_bytes() / 64);
  for (std::size_t slot = first; slot < end; ++slot) vacant_.push_back(static_cast<Slot>(slot));
}

void SlotPool::hold(std::span<const Slot> slots) {
  const std::lock_guard lock(mutex_);
  for (const Slot slot : slots) ++nodes_[slot].holders;
}

void SlotPool::release(std::span<const Slot> slots) noexcept {
  const std::lock_guard lock(mutex_);
  for (Slot slot : slots) {
    for (; slot != kNoSlot && --nodes_[slot].holders == 0; slot = parent(slot)) {
      --in_use_;
      vacant_.push_back(slot);
      std::ranges::push_heap(vacant_, std::greater{});
    }
  }
}

KvSlots::~KvSlots() {
  if (pool_) pool_->release(list_);
}

KvSlots KvSlots::with_room(std::size_t count) const {
  KvSlots slots(pool_);
  slots.list_.reserve(count);
  return slots;
}

KvSlots KvSlots::chain(std::size_t count) const {
  KvSlots slots = with_room(count);
  Slot last = list_.empty() ? kNoSlot : list_.back();
  while (slots.list_.size() < count) slots.list_.push_back(last = pool_->add(last));
  return slots;
}

KvSlots KvSlots::children(std::span<const std::int64_t> places) const {
  KvSlots slots = with_room(places.size());
  for (const std::int64_t place : places) {
    if (place < 0 || place >= std::ssize(list_)) {
      throw std::invalid_argument("a parent is not a row of the previous step");
    }
    slots.list_.push_back(pool_->add(list_[place]));
  }
  return slots;
}

KvSlots KvSlots::slice(std::size_t begin, std::size_t end) const {
  if (begin > end || end > list_.size()) throw std::invalid_argument("no such range of slots");
  return holding(list().subspan(begin, end - begin));
}

KvSlots KvSlots::ancestor(std::uint32_t position) const {
  if (list_.empty() || position > pool_->position(list_.back())) {
    throw std::invalid_argument("no slot has that position");
  }
  Slot slot = list_.back();
  while (pool_->position(slot) > position) slot = pool_->parent(slot);
  return holding({&slot, 1});
}

KvSlots KvSlots::holding(std::span<const Slot> list) const {
  KvSlots slots(pool_);
  slots.list_.assign(list.begin(), list.end());
  pool_->hold(list);
  return slots;
}

}  // namespace sbs
