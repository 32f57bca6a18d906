// What a sampler's later rounds need to know of each child that ShortRowSampler draws: its next
// sibling.
#pragma once

#include "tree/drawn_tree.hpp"

namespace sbs {

class Siblings {
 public:
  // By beam: whether no earlier draw has passed through any of its live prefixes.
  std::vector<bool> is_fresh;

  void clear(std::size_t parents) {
    std::fill_n(lists_.room_for(parents), parents, List{});
    notes_.clear();
  }

  // For each of a parent's later children in turn. `share` is of its probability, before the draw.
  void note(std::uint32_t parent, double gumbel, double share) {
    List& list = lists_[parent];
    const std::size_t number = notes_.size();
    notes_.push_back({gumbel, share, kNone});
    (list.first == kNone ? list.first : notes_[list.last].next) = number;
    list.last = number;
  }

  // For each of a parent's children in turn, from its first.
  DrawnTree::Trace trace_next(std::uint32_t parent) {
    List& list = lists_[parent];
    if (list.first == kNone) return {.draw = list.traced++};
    const Note& note = notes_[list.first];
    list.first = note.next;
    return {note.gumbel, note.share, list.traced++};
  }

 private:
  static constexpr std::size_t kNone = SIZE_MAX;

  struct Note {
    double gumbel, share;
    std::size_t next;
  };

  struct List {
    std::size_t first = kNone, last = kNone;
    std::uint32_t traced = 0;
  };

  Buffer<List> lists_;  // by the parent's place
  Column<Note> notes_;
};

}  // namespace sbs
