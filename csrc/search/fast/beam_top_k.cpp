#include "search/fast/beam_top_k.hpp"

#include <ranges>

namespace sbs {

// Ranks the later children, drops those beyond the best k + 1, and raises the cutoff.
void BeamTopK::settle(Memory& memory) {
  rank_new_children(memory);
  if (parents_ + count_ > k_) {
    const Choice* laters = &memory.laters[offset_];
    const double* firsts = memory.gumbels + begin_;
    // Later child i is among the best k + 1 if it beats first child k - i.
    count_ = *std::ranges::partition_point(
        std::views::iota(k_ + 1 - parents_, std::min(count_, k_ + 1)),
        [&](std::uint32_t i) { return laters[i].score > firsts[k_ - i]; });
    cutoff_ = std::min(count_ > 0 ? laters[count_ - 1].score : kInfinity,
                       count_ <= k_ ? firsts[k_ - count_] : kInfinity);
  }
  ranked_ = count_;
  settle_at_ = count_ + slack();
}

void BeamTopK::rank_new_children(Memory& memory) {
  constexpr std::size_t kFew = 6;
  Choice* laters = &memory.laters[offset_];
  std::size_t ranked = ranked_, count = count_ - ranked;
  if (count <= kFew) {
    for (; ranked < count_; ++ranked) {
      const Choice child = laters[ranked];
      std::size_t i = ranked;
      for (; i > 0 && laters[i - 1].score < child.score; --i) laters[i] = laters[i - 1];
      laters[i] = child;
    }
    return;
  }
  Ranked* keys = memory.keys.room_for(count);
  Choice* newcomers = memory.spare.room_for(count);
  for (std::uint32_t i = 0; i < count; ++i) keys[i] = {laters[ranked + i].score, i};
  memory.sorter->sort({keys, count}, count);
  for (std::size_t i = 0; i < count; ++i) newcomers[i] = laters[ranked + keys[i].index];
  while (ranked > 0 && count > 0) {  // from the back, and with no branch on the Gumbels
    const Choice* last[] = {&newcomers[count - 1], &laters[ranked - 1]};
    const bool is_old = laters[ranked - 1].score < newcomers[count - 1].score;
    laters[ranked + count - 1] = *last[is_old];
    ranked -= is_old;
    count -= !is_old;
  }
  std::copy_n(newcomers, count, laters);
}

std::optional<Selection> BeamTopK::merge(Memory& memory) {
  if (ranked_ < count_) settle(memory);
  const Choice* later = &memory.laters[offset_];
  const Choice* first = &memory.firsts[begin_];
  // Number k + 1 is the cutoff.
  const std::size_t count = std::min(k_, parents_ + count_);
  const std::size_t later_count =
      count_ - (parents_ + count_ > k_ && count_ > 0 && later[count_ - 1].score == cutoff_);
  const Choice *later_end = later + later_count, *first_end = first + (count - later_count);
  Choice* const best = memory.spare.room_for(count);
  Choice* out = best;
  const bool is_sparse = 8 * later_count < count;  // so that a branch on the Gumbels is predictable
  while (later < later_end && first < first_end) {
    while (is_sparse && first + 1 < first_end && first->score > later->score) *out++ = *first++;
    const Choice* heads[] = {first, later};
    const bool is_later = later->score > first->score;
    *out++ = *heads[is_later];
    later += is_later;
    first += !is_later;
  }
  std::copy(first, first_end, std::copy(later, later_end, out));
  bool has_tie = best[count - 1].score == cutoff_;
  for (std::size_t i = 1; i < count; ++i) has_tie |= best[i].score == best[i - 1].score;
  if (has_tie) return std::nullopt;
  return Selection{{best, count}, cutoff_, parents_ - (count - later_count)};
}

}  // namespace sbs
