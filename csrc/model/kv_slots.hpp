// The pool of slots. A slot holds one token's keys and values, and hangs from the token before.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/buffer.hpp"

namespace sbs {

using Slot = std::uint32_t;
inline constexpr Slot kNoSlot = 0xffffffff;

// A slot lasts while a `KvSlots` or a child holds it. Its memory never moves. One thread at a time
// makes and reads slots, but any may let go of them.
class SlotPool {
 public:
  // A slot has `planes` parts, one for each layer and head, which lie `plane_stride` bytes apart.
  // Thus one head's parts of neighbouring slots are adjacent.
  SlotPool(std::size_t planes, std::size_t part_bytes) : planes_(planes), part_bytes_(part_bytes) {}

  std::size_t plane_stride() const { return kBlock * part_bytes_; }
  std::size_t slot_bytes() const { return planes_ * part_bytes_; }
  std::size_t in_use() const;
  std::size_t vacant() const;
  // Frees the blocks in which every slot is vacant.
  void trim();

  Slot parent(Slot slot) const { return nodes_[slot].parent; }
  std::uint32_t position(Slot slot) const { return nodes_[slot].position; }
  std::byte* memory(Slot slot) const {
    return reinterpret_cast<std::byte*>(blocks_[slot / kBlock].get()) + slot % kBlock * part_bytes_;
  }

 private:
  friend class KvSlots;

  static constexpr std::size_t kBlock = 128;

  struct Node {
    Slot parent;
    std::uint32_t position, holders;
  };
  struct alignas(64) CacheLine {
    std::byte bytes[64];
  };

  Slot add(Slot parent);
  void grow();
  void hold(std::span<const Slot>);
  void release(std::span<const Slot>) noexcept;

  std::size_t planes_, part_bytes_;
  mutable std::mutex mutex_;  // guards the holders, the vacant slots and growth
  std::vector<Node> nodes_;
  std::vector<Slot> vacant_;  // a heap with the lowest first, which keeps a prompt together
  std::vector<Memory<CacheLine>> blocks_;  // null once freed
  std::size_t in_use_ = 0;
};

// Holds a list of slots, and through them their ancestors.
class KvSlots {
 public:
  explicit KvSlots(std::shared_ptr<SlotPool> pool) : pool_(std::move(pool)) {}
  KvSlots(KvSlots&&) = default;
  ~KvSlots();

  // `count` new slots, each the child of the one before. The first follows our last, if any.
  KvSlots chain(std::size_t count) const;
  // A new child for each of the given places in this list.
  KvSlots children(std::span<const std::int64_t> places) const;
  // The slot at this position on the path to our last.
  KvSlots ancestor(std::uint32_t position) const;
  KvSlots slice(std::size_t begin, std::size_t end) const;

  std::span<const Slot> list() const { return list_; }
  const SlotPool& pool() const { return *pool_; }

 private:
  KvSlots with_room(std::size_t count) const;
  KvSlots holding(std::span<const Slot>) const;

  std::shared_ptr<SlotPool> pool_;
  std::vector<Slot> list_;
};

}  // namespace sbs
