#include "search/likeliest.hpp"

#include "search/intake.hpp"
#include "search/merge.hpp"

namespace sbs {
namespace {

// On a tie the one that was chosen earlier wins.
bool ranks_higher(const Leaf& a, const Leaf& b) {
  return a.score == b.score ? a.node < b.node : a.score > b.score;
}

}  // namespace

// Finds the likeliest children of rows of any kind.
class LikeliestGroup::LikeliestMerge : Merge<LikeliestMerge, RankedRow> {
 public:
  LikeliestMerge(const LikeliestGroup& group, const Beam& beam, Intake& intake,
                 const Logits& logits, Team& team, Workspace& workspace)
      : Merge(group, beam, intake.live_end(), logits, team, workspace, workspace.ranked),
        intake_(intake),
        scoring_(group.options_.scoring),
        is_bounded_(group.options_.is_bounded(*input_.rules)) {}

  [[gnu::flatten, gnu::noinline]] void run() { Merge::run(); }

 private:
  friend Merge;
  using Offer = sbs::Offer<RankedRow>;

  std::size_t wanted() const { return intake_.wanted(); }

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
    intake_.consider({offer.score, log_prob, offer.parent, index});
  }

  void offer_best(std::uint32_t place, RankedRow& row) {
    const double log_prob = parents_.log_prob[place] + row.best_log_prob();
    if (!(log_prob > -kInfinity) || intake_.is_hopeless(log_prob)) return release(row);
    offer({.score = log_prob, .parent = place, .row = &row});
  }

  bool reads_row(std::uint32_t place) const { return !is_done(place); }

  void read(const Prefix& parent, RankedRow& row, Workspace& own) const {
    row.read(shaper_, parent, scoring_, own.shaping, own.tiles, team_.workers);
  }

  Intake& intake_;
  const RankedRow::Scoring scoring_;
  const bool is_bounded_;
};

void LikeliestGroup::merge_beams(const Logits& logits, Team& team, Workspace& workspace) {
  const Divisors divisors{logits.done ? penalty_at(depth()) : 1, penalty_at(depth() + 1)};
  nominees_.clear();
  abandon(std::size_t{depth()} * (prefixes_.size() - beams_.size()));
  ShortRowSelector* selector =
      ShortRowSelector::suits(logits) ? &workspace.short_row_selector.get() : nullptr;
  if (selector) selector->scan(*this, logits, options_.scoring.normalize);
  for (std::size_t number = 0; number < beams_.size(); ++number) {
    const Beam& beam = beams_[number];
    Intake intake(*this, beam, divisors, logits, team.workers);
    for (int tries = 0;; ++tries) {
      const auto list =
          selector ? selector->shortlist(number, tries, workspace.sampling.top_k) : std::nullopt;
      if (!list) LikeliestMerge(*this, beam, intake, logits, team, workspace).run();
      if (!list || intake.consider(*list)) break;
    }
    intake.append_next_beam();
  }
}

void LikeliestGroup::cut_off_beams() {
  const double penalty = penalty_at(depth());
  nominees_.clear();
  for (const Beam& beam : beams_) {
    const std::uint32_t live_end = first_candidate(beam);
    for (std::uint32_t place = beam.begin; place < live_end; ++place) {
      nominate(prefixes_[place], Status::cut_off, penalty);
    }
    for (const Leaf& leaf : rank_candidates(beam, live_end)) next_.push_back(Prefix::of(leaf));
    close(beam);
  }
}

double LikeliestGroup::penalty_at(std::uint32_t length) const {
  return length == 0 ? 1 : std::pow(length, options_.length_penalty);
}

std::uint32_t LikeliestGroup::first_candidate(const Beam& beam) const {
  std::uint32_t place = beam.end;
  while (!prefixes_.is_live(place - 1)) --place;
  return place;
}

void LikeliestGroup::nominate(const Prefix& candidate, Status status, double penalty) {
  nominees_.push_back(
      {candidate.log_prob / penalty, candidate.log_prob, candidate.node, candidate.length, status});
}

std::span<const Leaf> LikeliestGroup::rank_candidates(const Beam& beam, std::uint32_t old) {
  if (!std::ranges::is_sorted(nominees_, ranks_higher)) std::ranges::sort(nominees_, ranks_higher);
  ranked_.clear();
  if (old == beam.end) ranked_.swap(nominees_);
  auto nominee = nominees_.begin();
  for (; old < beam.end; ++old) {
    const Leaf candidate = prefixes_[old].leaf();
    while (nominee != nominees_.end() && ranks_higher(*nominee, candidate)) {
      ranked_.push_back(*nominee++);
    }
    ranked_.push_back(candidate);
  }
  ranked_.insert(ranked_.end(), nominee, nominees_.end());
  nominees_.clear();
  return std::span(ranked_).first(std::min<std::size_t>(ranked_.size(), inputs_[beam.input].k));
}

}  // namespace sbs
