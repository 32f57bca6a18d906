// The step of every search: merges the parents' streams of children, best first.
#pragma once

#include <algorithm>

#include "search/group.hpp"
#include "search/workspace.hpp"

namespace sbs {

// `Step` derives from this class and provides:
//
//   wanted()                   how many more children the beam has room for
//   bound(parent)              a score that none of the parent's children exceeds
//   wins_tie(a, b)             the order of two offers with equal scores
//   visit(place)               keeps or offers the first children of the parent at that place
//   take(offer)                keeps an offered child, and offers the next
//   reads_row(parent)          whether visit() will ask for the parent's row
//   read(parent, row, memory)  fills in the row, on any thread
template <class Step, class Row>
class Merge {
 protected:
  Merge(std::span<const Prefix> parents, const Logits& logits, Team& team, Workspace& workspace,
        MergeMemory<Row>& memory, double nanoseconds_per_row)
      : parents_(parents),
        logits_(logits),
        team_(team),
        workspace_(workspace),
        memory_(memory),
        nanoseconds_per_row_(nanoseconds_per_row),
        threads_(parents.size() > 1 ? team.workers.threads_for(parents.size() * nanoseconds_per_row)
                                    : 1) {
    memory.offers.clear();
    memory.opened_ahead.clear();
    memory.rows.release_all();
  }

  // Parents come best first, so one that is overtaken before its turn is never read.
  void run() {
    auto& offers = memory_.offers;
    while (step().wanted() > 0) {
      if (visited_ < parents_.size() && (offers.empty() || before(next_parent(), offers.best()))) {
        step().visit(visited_++);
      } else if (!offers.empty()) {
        step().take(offers.pop(order()));
      } else {
        return;
      }
    }
  }

  // The score of whatever would have come next; -inf if nothing.
  double best_left() {
    const double offered = memory_.offers.empty() ? -kInfinity : memory_.offers.best().score;
    return visited_ < parents_.size() ? std::max(offered, next_parent().score) : offered;
  }

  void offer(const Offer<Row>& child) { memory_.offers.push(child, order()); }

  // The row of the parent being visited.
  Row& visited_row(std::uint32_t place) {
    if (threads_ == 1) return read_now(place);
    if (place >= memory_.opened_ahead.size()) read_ahead(place);
    return checked(*memory_.opened_ahead[place], place);
  }

  Row& read_now(std::uint32_t place) {
    Row& row = memory_.rows.acquire();
    step().read(parents_[place], row, workspace_);
    return checked(row, place);
  }

  void release(Row& row) { memory_.rows.release(row); }

  const std::span<const Prefix> parents_;
  const Logits& logits_;
  Team& team_;
  Workspace& workspace_;

 private:
  Step& step() { return static_cast<Step&>(*this); }

  Offer<Row> next_parent() { return {step().bound(parents_[visited_]), visited_}; }

  bool before(const Offer<Row>& a, const Offer<Row>& b) {
    if (a.score == b.score) [[unlikely]]
      return step().wins_tie(a, b);
    return a.score > b.score;
  }

  auto order() {
    return [this](const Offer<Row>& a, const Offer<Row>& b) { return before(a, b); };
  }

  // A fault counts only once the merge reaches its row, so threads cannot change which is raised.
  Row& checked(Row& row, std::uint32_t place) {
    if (row.fault) throw InvalidRow(parents_[place].row, row.fault);
    return row;
  }

  // Reads a wave of rows on all threads. Taking half of those that may be needed wastes little
  // when the later parents are overtaken.
  void read_ahead(std::uint32_t place) {
    constexpr std::size_t kLongestWave = 4096;
    const double worth_waking = 4 * Workers::kSmallJobNanoseconds * threads_ / nanoseconds_per_row_;
    const std::size_t likely = std::min(parents_.size() - place, step().wanted());
    const std::size_t count =
        std::min({likely, kLongestWave,
                  std::max({likely / 2, threads_, static_cast<std::size_t>(worth_waking)})});
    auto& rows = memory_.opened_ahead;
    rows.resize(place + count);
    for (std::size_t p = place; p < rows.size(); ++p) {
      if (step().reads_row(parents_[p])) rows[p] = &memory_.rows.acquire();
    }
    const bool is_small = count * nanoseconds_per_row_ < Workers::kSmallJobNanoseconds;
    team_.for_each(count, is_small ? 1 : threads_, workspace_, [&](std::size_t i, Workspace& own) {
      if (Row* row = rows[place + i]) step().read(parents_[place + i], *row, own);
    });
  }

  MergeMemory<Row>& memory_;
  const double nanoseconds_per_row_;
  const std::size_t threads_;
  std::uint32_t visited_ = 0;
};

}  // namespace sbs
