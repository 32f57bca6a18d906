// Which slots each row of one model call reads. It is worked out once, and serves every layer.
#pragma once

#include "model/attention_shape.hpp"
#include "model/kernels/kernels.hpp"
#include "model/kv_slots.hpp"

namespace sbs {

struct AttentionPlan {
  // Rows that are likely to have ancestors in common, such as a request's.
  struct Part {
    const KvSlots* rows;
    // Whether the rows are consecutive tokens of a prompt, for flash attention. It sums
    // in another order, so a token must be of the same kind in every call that could read it.
    bool is_prefill = false;
  };

  // A stretch of `paths`.
  struct Stretch {
    std::size_t start = 0, length = 0;
  };

  struct Row {
    std::byte* memory;  // of its own slot
    std::uint32_t position;
    Stretch tail = {};  // what it reads after its group's trunk
  };

  // Neighbouring rows, which read their common ancestors together.
  struct Group {
    std::size_t first_row, rows;
    Stretch trunk;
  };

  // Consecutive tokens of a prompt, with the path to the last of them.
  struct Prefill {
    std::size_t first_row, rows;
    Stretch path;
  };

  // There is a rotary embedding for each layer, or none. The slots must stay held while the plan is
  // in use.
  AttentionPlan(std::span<const Part>, const SlotPool&, std::size_t rows_per_group,
                std::span<const Rotary>);
  AttentionPlan(AttentionPlan&&) = default;

  Rotation rotation(std::size_t layer, std::size_t row) const {
    return rotations_.empty() ? Rotation() : rotations_[layer].rows_later(row);
  }

  std::vector<Row> rows;
  std::vector<Group> groups;
  std::vector<Prefill> prefills;
  std::vector<const std::byte*> paths;  // slots' memory, each stretch from the root down
  std::size_t reads = 0;  // of a slot by a group's row, with 32 for the row's other work

 private:
  Rotation add_table(const Rotary&);
  void add_prefill(std::span<const Slot>);
  void add_group(std::span<const Slot>);
  Slot common_ancestor(Slot a, Slot b) const;
  Stretch add_path(Slot after, Slot end);

  const SlotPool& pool_;
  std::vector<std::vector<float>> tables_;  // one for each different rotary embedding
  std::vector<Rotation> rotations_;         // of the first row, in each layer
};

}  // namespace sbs
