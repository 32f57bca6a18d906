#include "search/likeliest.hpp"

#include "search/merge.hpp"

namespace sbs {
namespace {

// On a tie the one that was chosen earlier wins.
bool ranks_higher(const Leaf& a, const Leaf& b) {
  return a.score == b.score ? a.node < b.node : a.score > b.score;
}

}  // namespace

class LikeliestGroup::LikeliestMerge : Merge<LikeliestMerge, RankedRow> {
 public:
  LikeliestMerge(LikeliestGroup& group, const Beam& beam, const Penalties& penalties,
                 const Logits& logits, Team& team, Workspace& workspace)
      : Merge(group, beam, group.first_candidate(beam), logits, team, workspace, workspace.ranked),
        group_(group),
        beam_(beam),
        next_(group.next_),
        first_child_(next_.size()),
        k_(input_.k),
        softmax_(input_.rules->softmax),
        is_last_step_(parents_.length[beam.begin] + 1 == input_.max_length),
        penalties_(penalties),
        stopping_(group.options_.stopping),
        kindest_penalty_(stopping_ == Stopping::when_hopeless
                             ? std::max(penalties.of_children, group.penalty_at(input_.max_length))
                             : penalties.of_children),
        prunes_(stopping_ == Stopping::when_hopeless && group.options_.normalize),
        candidates_(beam.end - end_),
        to_beat_(candidates_ == k_ ? parents_.score[beam.end - 1] : kNothing) {}

  [[gnu::flatten]] void run() {
    for (std::uint32_t place = beam_.begin; logits_.done && place < end_; ++place) {
      if (is_done(place)) nominate(parents_[place], Status::finished, penalties_.of_parents);
    }
    Merge::run();
    const auto candidates = group_.rank_candidates(beam_, end_);
    if (candidates.size() == k_) to_beat_ = candidates.back().score;
    std::uint32_t end = next_.size();
    while (end > first_child_ && is_hopeless(next_.log_prob[end - 1])) --end;
    const bool stops =
        end == first_child_ || is_full() || falls_short(next_.log_prob[first_child_]);
    next_.resize(stops ? first_child_ : end);
    for (const Leaf& candidate : candidates) next_.push_back(Prefix::of(candidate));
  }

 private:
  friend Merge;
  using Offer = sbs::Offer<RankedRow>;

  // No score is at or below it.
  static constexpr double kNothing = std::numeric_limits<double>::quiet_NaN();

  // In the last step, nothing after the best k children can matter.
  std::size_t wanted() const {
    return k_ - (is_last_step_ || is_full() ? std::min(taken_, k_) : next_.size() - first_child_);
  }

  // Values that are not normalised may exceed 0, so then every row is read.
  double bound(std::uint32_t place) const {
    return group_.options_.normalize ? parents_.log_prob[place] : kInfinity;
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
    consider(parents_[offer.parent], index, log_prob);
  }

  void offer_best(std::uint32_t place, RankedRow& row) {
    const double log_prob = parents_.log_prob[place] + best_log_prob(row);
    const bool possible = row.children.best() >= row.floor && log_prob > -kInfinity;
    if (!possible || is_hopeless(log_prob)) return release(row);
    offer({.score = log_prob, .parent = place, .row = &row});
  }

  double best_log_prob(const RankedRow& row) const {
    return row.normalizer.log_prob(row.children.best(), softmax_);
  }

  // Decides on the likeliest child that is left.
  void consider(const Prefix& parent, std::uint32_t index, double log_prob) {
    const Edge edge = shaper_.follow(parent, index);
    if (shaper_.bans(parent, edge)) return;
    Prefix child = child_of(parent, edge, log_prob, input_);
    child.score = child.log_prob;
    const bool among_best = taken_++ < k_;
    if (!child.live() && !among_best) return;
    group_.record(child, static_cast<std::int32_t>(edge.token), log_prob);
    child.live() ? next_.push_back(child) : nominate(child, child.status, penalties_.of_children);
  }

  void nominate(const Prefix& candidate, Status status, double penalty) {
    group_.nominate(candidate, status, penalty);
    ++candidates_;
  }

  // Stopping

  bool is_full() const { return stopping_ == Stopping::at_once && candidates_ >= k_; }

  bool falls_short(double log_prob) const { return log_prob / kindest_penalty_ <= to_beat_; }

  // Whether nothing that starts with this log-probability can enter the best k. All that ranks
  // below it is hopeless too, so dropping it changes no result and spares the model a row.
  bool is_hopeless(double log_prob) const { return prunes_ && falls_short(log_prob); }

  // Reading rows

  bool reads_row(std::uint32_t place) const { return !is_done(place); }

  void read(const Prefix& parent, RankedRow& row, Workspace& own) const {
    // The whole row is normalised, so that a constraint cannot raise a score.
    const bool normalize = group_.options_.normalize;
    const auto scan = [&, normalize](const ShapedRow& shaped) {
      Tiles& tiles = own.tiles;
      tiles.scan(normalize ? shaped.raw : shaped.allowed,
                 softmax_.with_floor(normalize ? shaped.floor : kInfinity), team_.workers);
      const double max = tiles.max_if_valid();
      if (!tiles.valid()) return max;
      row.floor = shaped.floor;
      row.normalizer = normalize ? Normalizer::of(tiles) : Normalizer{};
      if (normalize && shaped.allowed.data != shaped.raw.data) {
        tiles.scan_maxima(shaped.allowed, team_.workers);
      }
      row.children.open(shaped.allowed, tiles);
      return max;
    };
    const auto reads = normalize ? Shaper::Reads::raw : Shaper::Reads::allowed;
    row.fault = shaper_.shape(parent, reads, row.allowed, own.shaping, scan);
  }

  LikeliestGroup& group_;
  const Beam& beam_;
  Prefixes& next_;
  const std::uint32_t first_child_;
  const std::size_t k_;
  const Softmax& softmax_;
  const bool is_last_step_;
  const Penalties penalties_;
  const Stopping stopping_;
  const double kindest_penalty_;  // that the stopping rule grants a live prefix
  const bool prunes_;
  std::size_t candidates_;  // old and new
  double to_beat_;          // the score of the k-th candidate
  std::size_t taken_ = 0;
};

void LikeliestGroup::merge_beams(const Logits& logits, Team& team, Workspace& workspace) {
  const std::uint32_t depth = this->depth();
  const Penalties penalties{logits.done ? penalty_at(depth) : 1, penalty_at(depth + 1)};
  nominees_.clear();
  abandon(std::size_t{depth} * (prefixes_.size() - beams_.size()));
  for (const Beam& beam : beams_) {
    LikeliestMerge(*this, beam, penalties, logits, team, workspace).run();
    close(beam);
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
