// Selects one beam's best k children without a heap. First children inherit their parents' order,
// so only the later ones, which may come in any order, are sorted.
#pragma once

#include <optional>

#include "rows/top_k.hpp"
#include "search/group.hpp"

namespace sbs {

class BeamTopK {
 public:
  // What the beams of a group share.
  struct Memory {
    const double* gumbels;  // of the parents
    Buffer<Choice> firsts;  // by the parent's place; needed for each that reaches the cutoff
    Buffer<Choice> laters, spare;
    Buffer<Ranked> keys;
    TopK* sorter;

    void make_room(const Prefixes& parents, std::size_t later_children) {
      gumbels = parents.score;
      firsts.room_for(parents.size());
      laters.room_for(later_children);
    }
  };

  // Its later children go to `laters`, from `offset` on.
  BeamTopK(const Beam& beam, std::uint32_t k, const Prefixes& parents, std::size_t offset)
      : offset_(offset),
        k_(k),
        begin_(beam.begin),
        // Only a caller that keeps its own beam can have more than k.
        parents_(std::min(beam.end - beam.begin, k + 1)),
        settle_at_(std::max(k + 1 - parents_, slack())),
        cutoff_(parents_ > k ? parents.score[begin_ + k] : beam.threshold) {}

  // How many later children it may hold.
  std::size_t room(std::size_t row_size) const {
    return std::min<std::size_t>(k_ + 1 + slack(), parents_ * row_size);
  }

  // No lower Gumbel can be among the best k + 1.
  double cutoff() const { return cutoff_; }

  void enter(const Choice& later, Memory& memory) {
    memory.laters[offset_ + count_++] = later;
    if (count_ == settle_at_) settle(memory);
  }

  // Nothing if a later child's Gumbel ties with another.
  std::optional<Selection> decide(Memory& memory) {
    if (count_ == 0 && parents_ <= k_)
      return Selection{{&memory.firsts[begin_], parents_}, cutoff_, 0};
    return merge(memory);
  }

 private:
  // Settling costs time in proportion to k, and until then the cutoff is lower than it need be.
  std::uint32_t slack() const { return std::max(k_ / 4, 3u); }

  void settle(Memory&);
  void rank_new_children(Memory&);
  std::optional<Selection> merge(Memory&);

  std::size_t offset_;
  std::uint32_t k_, begin_, parents_;
  std::uint32_t ranked_ = 0, count_ = 0, settle_at_;  // of later children
  double cutoff_;
};

}  // namespace sbs
