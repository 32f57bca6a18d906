// The step of every search: merges the parents' streams of children, best first.
#pragma once

#include <algorithm>

#include "search/group.hpp"
#include "search/workspace.hpp"

namespace sbs {

// `Kind` derives from this class and provides, for parents given by their places:
//
//   wanted()                   how many more children the beam has room for
//   bound(place)               a score that none of the parent's children exceeds
//   wins_tie(a, b)             the order of two offers with equal scores
//   visit(place)               keeps or offers the parent's first children
//   take(offer)                keeps an offered child, and offers the next
//   reads_row(place)           whether visit() will ask for the parent's row
//   read(parent, row, memory)  fills in the row, on any thread
template <class Kind, class Row>
class Merge {
 protected:
  // The parents are the beam's prefixes up to `end`.
  Merge(const Group& group, const Beam& beam, std::uint32_t end, const Logits& logits,
        ThreadWorkspaces& workspaces, Workspace& workspace, MergeMemory<Row>& memory)
      : input_(group.inputs()[beam.input]),
        parents_(group.prefixes()),
        end_(end),
        logits_(logits),
        shaper_(group.shaper(beam, logits, workspaces.workers)),
        workspaces_(workspaces),
        workspace_(workspace),
        memory_(memory),
        begin_(beam.begin),
        nanoseconds_per_row_(group.nanoseconds_per_row(input_, logits)),
        threads_(end - begin_ > 1
                     ? workspaces.workers.threads_for((end - begin_) * nanoseconds_per_row_)
                     : 1) {
    memory.offers.clear();
    memory.opened_ahead.clear();
    memory.rows.release_all();
  }

  // Parents come best first, so one that is overtaken before its turn is never read.
  void run() {
    auto& offers = memory_.offers;
    while (kind().wanted() > 0) {
      if (visited_ < end_ && (offers.empty() || before(next_parent(), offers.best()))) {
        kind().visit(visited_++);
      } else if (!offers.empty()) {
        kind().take(offers.pop(order()));
      } else {
        return;
      }
    }
  }

  // The score of whatever would have come next; -inf if nothing.
  double best_left() {
    const double offered = memory_.offers.empty() ? -kInfinity : memory_.offers.best().score;
    return visited_ < end_ ? std::max(offered, next_parent().score) : offered;
  }

  std::size_t overtaken_parents() const { return end_ - visited_; }

  void offer(const Offer<Row>& child) { memory_.offers.push(child, order()); }

  // The row of the parent being visited.
  Row& visited_row(std::uint32_t place) {
    if (threads_ == 1) return read_now(place);
    if (place - begin_ >= memory_.opened_ahead.size()) read_ahead(place);
    return checked(*memory_.opened_ahead[place - begin_], place);
  }

  Row& read_now(std::uint32_t place) {
    Row& row = memory_.rows.acquire();
    kind().read(parents_[place], row, workspace_);
    return checked(row, place);
  }

  void release(Row& row) { memory_.rows.release(row); }

  bool is_done(std::uint32_t place) const { return logits_.is_done(parents_.row[place]); }

  const Input input_;
  const Prefixes& parents_;
  const std::uint32_t end_;
  const Logits& logits_;
  const Shaper shaper_;
  ThreadWorkspaces& workspaces_;
  Workspace& workspace_;

 private:
  Kind& kind() { return static_cast<Kind&>(*this); }

  Offer<Row> next_parent() { return {kind().bound(visited_), visited_}; }

  bool before(const Offer<Row>& a, const Offer<Row>& b) {
    if (a.score == b.score) [[unlikely]]
      return kind().wins_tie(a, b);
    return a.score > b.score;
  }

  auto order() {
    return [this](const Offer<Row>& a, const Offer<Row>& b) { return before(a, b); };
  }

  // A fault counts only once the merge reaches its row, so threads cannot change which is raised.
  Row& checked(Row& row, std::uint32_t place) {
    if (row.fault) throw InvalidRow(parents_.row[place], row.fault);
    return row;
  }

  // Reads a batch of rows on all threads. Taking half of those that may be needed wastes little
  // when the later parents are overtaken.
  void read_ahead(std::uint32_t place) {
    constexpr std::size_t kMaxReadAhead = 4096;
    const double worth_waking = 4 * Workers::kSmallJobNanoseconds * threads_ / nanoseconds_per_row_;
    const std::size_t likely = std::min<std::size_t>(end_ - place, kind().wanted());
    const std::size_t count =
        std::min({likely, kMaxReadAhead,
                  std::max({likely / 2, threads_, static_cast<std::size_t>(worth_waking)})});
    memory_.opened_ahead.resize(place - begin_ + count);
    const auto rows = std::span(memory_.opened_ahead).last(count);
    for (std::uint32_t i = 0; i < count; ++i) {
      if (kind().reads_row(place + i)) rows[i] = &memory_.rows.acquire();
    }
    const bool is_small = count * nanoseconds_per_row_ < Workers::kSmallJobNanoseconds;
    workspaces_.for_each(count, is_small ? 1 : threads_, workspace_,
                         [&](std::size_t i, Workspace& own) {
                           if (Row* row = rows[i]) kind().read(parents_[place + i], *row, own);
                         });
  }

  MergeMemory<Row>& memory_;
  const std::uint32_t begin_;
  const double nanoseconds_per_row_;
  const std::size_t threads_;
  std::uint32_t visited_ = begin_;
};

}  // namespace sbs
