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
        softmax_(input_.rules->softmax),
        normalize_(group.options_.normalize) {}

  [[gnu::flatten, gnu::noinline]] void run() { Merge::run(); }

 private:
  friend Merge;
  using Offer = sbs::Offer<RankedRow>;

  std::size_t wanted() const { return intake_.wanted(); }

  // Values that are not normalised may exceed 0, so then every row is read.
  double bound(std::uint32_t place) const {
    return normalize_ ? parents_.log_prob[place] : kInfinity;
  }

  static bool wins_tie(const Offer& a, const Offer& b) { return a.parent < b.parent; }

  void visit(std::uint32_t place) {
    if (reads_row(place)) offer_best(place, visited_row(place));
  }

  void take(const Offer& offer) {
    RankedRow& row = *offer.row;
    const double log_prob = best_log_prob(row);
    const std::uint32_t index = row.children.take();
    offer_best(offer.parent, row);
    intake_.consider({offer.score, log_prob, offer.parent, index});
  }

  void offer_best(std::uint32_t place, RankedRow& row) {
    const double log_prob = parents_.log_prob[place] + best_log_prob(row);
    const bool possible = row.children.best() >= row.floor && log_prob > -kInfinity;
    if (!possible || intake_.is_hopeless(log_prob)) return release(row);
    offer({.score = log_prob, .parent = place, .row = &row});
  }

  double best_log_prob(const RankedRow& row) const {
    return row.normalizer.log_prob(row.children.best(), softmax_);
  }

  bool reads_row(std::uint32_t place) const { return !is_done(place); }

  void read(const Prefix& parent, RankedRow& row, Workspace& own) const {
    // The whole row is normalised, so that a constraint cannot raise a score.
    const auto scan = [&](const ShapedRow& shaped) {
      Tiles& tiles = own.tiles;
      tiles.scan(normalize_ ? shaped.raw : shaped.allowed,
                 softmax_.with_floor(normalize_ ? shaped.floor : kInfinity), team_.workers);
      const double max = tiles.max_if_valid();
      if (!tiles.valid()) return max;
      row.floor = shaped.floor;
      row.normalizer = normalize_ ? Normalizer::of(tiles) : Normalizer{};
      if (normalize_ && shaped.allowed.data != shaped.raw.data) {
        tiles.scan_maxima(shaped.allowed, team_.workers);
      }
      row.children.open(shaped.allowed, tiles);
      return max;
    };
    const auto reads = normalize_ ? Shaper::Reads::raw : Shaper::Reads::allowed;
    row.fault = shaper_.shape(parent, reads, row.allowed, own.shaping, scan);
  }

  Intake& intake_;
  const Softmax& softmax_;
  const bool normalize_;
};

void LikeliestGroup::merge_beams(const Logits& logits, Team& team, Workspace& workspace) {
  const Penalties penalties{logits.done ? penalty_at(depth()) : 1, penalty_at(depth() + 1)};
  nominees_.clear();
  abandon(std::size_t{depth()} * (prefixes_.size() - beams_.size()));
  Sieve* sieve = Sieve::suits(logits) ? &workspace.sieve.get() : nullptr;
  if (sieve) sieve->scan(*this, logits, options_.normalize);
  for (std::size_t number = 0; number < beams_.size(); ++number) {
    const Beam& beam = beams_[number];
    Intake intake(*this, beam, penalties, logits, team.workers);
    for (int tries = 0;; ++tries) {
      const auto list =
          sieve ? sieve->shortlist(number, tries, workspace.sampling.top_k) : std::nullopt;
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
