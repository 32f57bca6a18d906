// Which slots each row of one model call reads. It is worked out once, and serves every layer.
#pragma once

#include "model/kv_slots.hpp"

namespace sbs {

struct AttentionPlan {
  // Rows that are likely to have ancestors in common, such as a request's.
  struct Part {
    const KvSlots* rows;
    // Each row reads the path to the last of these. If null, it reads the path to itself.
    const KvSlots* source = nullptr;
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

  // `frequencies` are those of a rotary embedding, or empty. The slots must stay held while the
  // plan is in use.
  AttentionPlan(std::span<const Part>, const SlotPool& read_pool, std::size_t rows_per_group,
                std::span<const float> frequencies);

  // A row's cosines, then its sines; null without a rotary embedding.
  const float* rotation(std::size_t row) const {
    return rotations.empty() ? nullptr : &rotations[row * (rotations.size() / rows.size())];
  }

  const SlotPool* read_pool;
  bool owns_rows = true;  // whether the rows' own slots are in that pool too
  std::vector<Row> rows;
  std::vector<Group> groups;
  std::vector<const std::byte*> paths;  // slots' memory, each stretch from the root down
  std::vector<float> rotations;
  std::size_t reads = 0;  // of a slot by a row

 private:
  void add_group(const KvSlots& owner, std::span<const Slot> own, const KvSlots* source);
  Slot common_ancestor(Slot a, Slot b) const;
  Stretch add_path(Slot after, Slot end);
};

}  // namespace sbs
