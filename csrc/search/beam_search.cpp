#include "search/beam_search.hpp"

#include "search/beam_update.hpp"
#include "search/merge.hpp"

namespace sbs {
namespace {

// On a tie the one that was chosen earlier wins.
bool ranks_higher(const Leaf& a, const Leaf& b) {
  return a.score == b.score ? a.node < b.node : a.score > b.score;
}

}  // namespace

// Finds the likeliest children of rows of any kind.
class BeamSearchGroup::BeamSearchMerge : Merge<BeamSearchMerge, RankedRow> {
 public:
  BeamSearchMerge(const BeamSearchGroup& group, const Beam& beam, BeamUpdate& update,
                  const Logits& logits, ThreadWorkspaces& workspaces, Workspace& workspace)
      : Merge(group, beam, update.live_end(), logits, workspaces, workspace, workspace.ranked),
        update_(update),
        scoring_(group.options_.scoring),
        is_bounded_(group.options_.is_bounded(*input_.rules)) {}

  [[gnu::flatten, gnu::noinline]] void run() { Merge::run(); }

 private:
  friend Merge;
  using Offer = sbs::Offer<RankedRow>;

  std::size_t wanted() const { return update_.wanted(); }

  // Where a value may exceed 0, every row is read.
  double bound(std::uint32_t place) const {
    return is_bounded_ ? parents_.log_prob[place] : kInfinity;
  }

  static bool wins_tie(const Offer& a, const Offer& b) { return a.parent < b.parent; }

  void visit(std::uint32_t place) {
    if (reads_row(place)) offer_best(place, visited_row(place));
  }

  void take(const Offer& offer) {
    RankedRow& row = *offer.row;
    const double log_prob = row.best_log_prob();
    const std::uint32_t index = row.take();
    offer_best(offer.parent, row);
    update_.consider({offer.score, log_prob, offer.parent, index});
  }

  void offer_best(std::uint32_t place, RankedRow& row) {
    const double log_prob = parents_.log_prob[place] + row.best_log_prob();
    if (!(log_prob > -kInfinity) || update_.is_hopeless(log_prob)) return release(row);
    offer({.score = log_prob, .parent = place, .row = &row});
  }

  bool reads_row(std::uint32_t place) const { return !is_done(place); }

  void read(const Prefix& parent, RankedRow& row, Workspace& own) const {
    row.read(shaper_, parent, scoring_, own.shaping, own.tiles, workspaces_.workers);
  }

  BeamUpdate& update_;
  const RankedRow::Scoring scoring_;
  const bool is_bounded_;
};

void BeamSearchGroup::merge_beams(const Logits& logits, ThreadWorkspaces& workspaces,
                                  Workspace& workspace) {
  const Divisors divisors{logits.done ? divisor_at(depth()) : 1, divisor_at(depth() + 1)};
  newly_finished_.clear();
  abandon(std::size_t{depth()} * (prefixes_.size() - beams_.size()));
  ShortRowSelector* selector =
      ShortRowSelector::suits(logits) ? &workspace.short_row_selector.get() : nullptr;
  if (selector) selector->scan(*this, logits, options_.scoring.normalize);
  for (std::size_t number = 0; number < beams_.size(); ++number) {
    const Beam& beam = beams_[number];
    BeamUpdate update(*this, beam, divisors, logits, workspaces.workers);
    for (int tries = 0;; ++tries) {
      const auto list =
          selector ? selector->shortlist(number, tries, workspace.sampling.top_k) : std::nullopt;
      if (!list) BeamSearchMerge(*this, beam, update, logits, workspaces, workspace).run();
      if (!list || update.consider(*list)) {
        ++(list ? path_counts_.short_row_selector : path_counts_.merge);
        break;
      }
    }
    update.append_next_beam();
  }
}

void BeamSearchGroup::cut_off_beams() {
  const double divisor = divisor_at(depth());
  newly_finished_.clear();
  for (const Beam& beam : beams_) {
    const std::uint32_t live_end = first_candidate(beam);
    for (std::uint32_t place = beam.begin; place < live_end; ++place) {
      add_finished(prefixes_[place], Status::cut_off, divisor);
    }
    for (const Leaf& leaf : rank_candidates(beam, live_end)) next_.push_back(Prefix::of(leaf));
    close(beam);
  }
}

double BeamSearchGroup::divisor_at(std::uint32_t length) const {
  return length == 0 ? 1 : std::pow(length, options_.length_penalty);
}

std::uint32_t BeamSearchGroup::first_candidate(const Beam& beam) const {
  std::uint32_t place = beam.end;
  while (!prefixes_.is_live(place - 1)) --place;
  return place;
}

void BeamSearchGroup::add_finished(const Prefix& candidate, Status status, double divisor) {
  newly_finished_.push_back(
      {candidate.log_prob / divisor, candidate.log_prob, candidate.node, candidate.length, status});
}

std::span<const Leaf> BeamSearchGroup::rank_candidates(const Beam& beam, std::uint32_t old) {
  if (!std::ranges::is_sorted(newly_finished_, ranks_higher))
    std::ranges::sort(newly_finished_, ranks_higher);
  ranked_.clear();
  if (old == beam.end) ranked_.swap(newly_finished_);
  auto next_new = newly_finished_.begin();
  for (; old < beam.end; ++old) {
    const Leaf candidate = prefixes_[old].leaf();
    while (next_new != newly_finished_.end() && ranks_higher(*next_new, candidate)) {
      ranked_.push_back(*next_new++);
    }
    ranked_.push_back(candidate);
  }
  ranked_.insert(ranked_.end(), next_new, newly_finished_.end());
  newly_finished_.clear();
  return std::span(ranked_).first(std::min<std::size_t>(ranked_.size(), inputs_[beam.input].k));
}

}  // namespace sbs
