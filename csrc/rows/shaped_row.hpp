// A row as a search sees it: the caller's values, less some and with others replaced.
#pragma once

#include <utility>

#include "base/buffer.hpp"
#include "rows/excluded_bits.hpp"
#include "simd/search/dispatch.hpp"

namespace sbs {

// The index, and the token, of the child that stands for all that a conditioned search forbids.
inline constexpr std::uint32_t kForbidden = 0x7fffffff;

class Edits {
 public:
  bool empty() const { return count_ == 0; }
  void clear() { count_ = 0; }

  // Takes `edit(i, index, value)` for each i below `most`, where that returns true. The indices
  // are distinct.
  template <class MakeEdit>
  void assign(std::size_t row_size, std::size_t most, const MakeEdit& edit) {
    const std::size_t tiles = divide_up(row_size, kTile);
    std::uint32_t *firsts = firsts_.room_for(tiles), count = 0;
    Edit* all = all_.room_for(most);
    std::fill_n(firsts, tiles, Edit::kNone);
    for (std::size_t i = 0; i < most; ++i) {
      Edit& next = all[count];
      if (edit(i, next.index, next.value))
        next.next = std::exchange(firsts[next.index / kTile], count++);
    }
    count_ = count;
  }

  std::span<const Edit> all() const { return {all_.data(), count_}; }
  const std::uint32_t* from_tile(std::size_t tile) const {
    return empty() ? nullptr : &firsts_[tile];
  }

  const Edit* find(std::uint32_t index) const {
    for (std::uint32_t i = firsts_[index / kTile]; i != Edit::kNone; i = all_[i].next) {
      if (all_[i].index == index) return &all_[i];
    }
    return nullptr;
  }

 private:
  Buffer<std::uint32_t> firsts_;
  Buffer<Edit> all_;
  std::uint32_t count_ = 0;
};

struct ShapedRow {
  Values values;
  double floor;           // the lowest logit that is not a mask
  ExcludedBits excluded;  // these count for nothing, and drawing adds to them
  Edits edits;
  ExcludedBits forbidden;  // in a conditioned search, these make one child together
  Buffer<double> memory;   // for values that are not the caller's

  void reset(Values raw, double lowest) {
    values = raw;
    floor = lowest;
    excluded.clear();
    edits.clear();
    forbidden.clear();
  }

  bool is_raw() const { return excluded.empty() && edits.empty(); }

  double operator[](std::uint32_t index) const {
    const Edit* edit = edits.empty() ? nullptr : edits.find(index);
    return edit ? edit->value : values[index];
  }

  // A tile with its edits. `room` holds kTile doubles, in case it has any.
  Values tile(std::size_t number, double* room) const {
    const Values raw = values.slice(number * kTile, kTile);
    if (edits.empty()) [[likely]]
      return raw;
    return kernels().apply_edits({raw, nullptr, edits.from_tile(number), edits.all().data()}, room);
  }

  // A copy with the edits, and with -inf for what is excluded.
  Values copy_to(Buffer<double>& buffer) const {
    return kernels().apply_edits(
        {values, excluded.in_tile(0), edits.from_tile(0), edits.all().data()},
        buffer.room_for(values.size + kLine));
  }

  // Makes such a copy its values. It swaps buffers with `spare`.
  void flatten(Buffer<double>& spare) {
    values = copy_to(spare);
    edits.clear();
    std::swap(memory, spare);
  }
};

}  // namespace sbs
