// A decoder's attention over a tree of prefixes. A row's output has the same bits whatever rows
// come with it, whichever slots its path lies in, and on any number of threads.
#pragma once

#include <array>

#include "model/attention_plan.hpp"
#include "model/flash_attention.hpp"

namespace sbs {

class Attention {
 public:
  explicit Attention(AttentionShape);

  const AttentionShape& shape() const { return shape_; }
  const SlotPool& pool() const { return *pool_; }
  KvSlots no_slots() const { return KvSlots(pool_); }
  AttentionPlan plan(std::span<const AttentionPlan::Part>) const;

  // Writes each row's keys, and the values that follow them, into its slot.
  void store(std::size_t layer, const AttentionPlan&, const FloatRows& keys_and_values,
             ThreadPool&);
  // The heads of a row lie side by side, in `queries` and in `out`.
  void attend(std::size_t layer, const AttentionPlan&, const FloatRows& queries,
              const FloatRows& out, ThreadPool&);

  // Frees the scratch memory and the slots that nothing holds.
  void trim();

 private:
  class TreeTask;

  void attend_in_prefills(std::size_t layer, const AttentionPlan&, const FloatRows& queries,
                          const FloatRows& out, ThreadPool&);
  std::size_t offset_of(std::size_t layer, std::size_t key_head) const;

  AttentionShape shape_;
  std::size_t head_bytes_;
  std::shared_ptr<SlotPool> pool_;
  std::vector<Buffer<float>> scratch_;  // one for each worker
  // A prompt's blocks before the last, and for a few prefills the blocks that their rows lie in.
  KeyBlocks earlier_blocks_;
  std::array<KeyBlocks, 8> latest_blocks_;
  FlashAttention flash_;
};

}  // namespace sbs
