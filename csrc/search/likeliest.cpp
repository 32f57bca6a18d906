#include "search/likeliest.hpp"

#include "search/merge.hpp"

namespace sbs {
namespace {

// On a tie the one that was chosen earlier wins.
bool ranks_higher(const Leaf& a, const Leaf& b) {
  return a.score == b.score ? a.node < b.node : a.score > b.score;
}

}  // namespace

// One beam's step. It is shown the children, likeliest first, for as long as it wants more.
class LikeliestGroup::Intake {
 public:
  Intake(LikeliestGroup& group, const Beam& beam, const Penalties& penalties, const Logits& logits,
         Workers& workers)
      : group_(group),
        beam_(beam),
        input_(group.inputs_[beam.input]),
        shaper_(*input_.rules, logits, workers),
        parents_(group.prefixes_),
        live_end_(group.first_candidate(beam)),
        is_last_step_(group.depth() + 1 == input_.max_length),
        penalties_(penalties),
        stopping_(group.options_.stopping),
        kindest_penalty_(stopping_ == Stopping::when_hopeless
                             ? std::max(penalties.of_children, group.penalty_at(input_.max_length))
                             : penalties.of_children),
        prunes_(stopping_ == Stopping::when_hopeless && group.options_.normalize),
        candidates_(beam.end - live_end_),
        to_beat_(candidates_ == input_.k ? parents_.score[beam.end - 1] : kNothing) {
    group.choices_.clear();
    for (std::uint32_t place = beam.begin; logits.done && place < live_end_; ++place) {
      if (!logits.is_done(parents_.row[place])) continue;
      group.nominate(parents_[place], Status::finished, penalties.of_parents);
      ++candidates_;
    }
  }

  std::uint32_t live_end() const { return live_end_; }

  // In the last step, nothing after the best k children can matter.
  std::size_t wanted() const {
    return input_.k - (is_last_step_ || is_full() ? std::min(taken_, input_.k) : live_);
  }

  // Whether nothing that starts with this log-probability can enter the best k. All that ranks
  // below it is hopeless too, so dropping it changes no result and spares the model a row.
  bool is_hopeless(double log_prob) const { return prunes_ && falls_short(log_prob); }

  void consider(const Choice& child) {
    const Edge edge = shaper_.follow(parents_.state[child.parent], child.index);
    if (shaper_.bans(group_.depth(), edge)) return;
    const bool ends = edge.ends || is_last_step_, is_among_best = taken_++ < input_.k;
    if (ends && !is_among_best) return;
    ++(ends ? candidates_ : live_);
    group_.choices_.push_back(child);
  }

  // Considers children from a list, or returns false and changes nothing if it is too short.
  bool consider(const Shortlist& list) {
    if (shaper_.lets_all_go_on() && !prunes_ && candidates_ < input_.k) {  // so none is passed over
      if (list.children.size() < input_.k && !list.is_complete) return false;
      chosen_ = list.children.first(std::min<std::size_t>(list.children.size(), input_.k));
      (is_last_step_ ? candidates_ : live_) += chosen_.size();
      return true;
    }
    const std::uint32_t candidates = candidates_;
    for (const Choice& child : list.children) {
      if (is_hopeless(child.score)) return true;
      consider(child);
      if (wanted() == 0) return true;
    }
    if (list.is_complete) return true;
    candidates_ = candidates;
    taken_ = live_ = 0;
    group_.choices_.clear();
    return false;
  }

  void append_next_beam() {
    Prefixes& next = group_.next_;
    const std::uint32_t begin = next.size();
    if (chosen_.empty()) chosen_ = group_.choices_;
    group_.append(chosen_, input_, shaper_);
    if (live_ == 0 && candidates_ == chosen_.size()) {  // the only candidates, and in order
      for (std::uint32_t place = begin; place < next.size(); ++place)
        next.score[place] /= penalties_.of_children;
    } else if (candidates_ > 0) {
      append_candidates(begin);
    }
    group_.close(beam_);
  }

 private:
  // No score is at or below it.
  static constexpr double kNothing = std::numeric_limits<double>::quiet_NaN();

  // It drops the live children that cannot matter.
  void append_candidates(std::uint32_t begin) {
    Prefixes& next = group_.next_;
    if (live_ < chosen_.size()) nominate_ended(begin);
    const auto candidates = group_.rank_candidates(beam_, live_end_);
    if (candidates.size() == input_.k) to_beat_ = candidates.back().score;
    std::uint32_t end = begin + live_;
    while (end > begin && is_hopeless(next.log_prob[end - 1])) --end;
    const bool stops = end == begin || is_full() || falls_short(next.log_prob[begin]);
    next.resize(stops ? begin : end);
    for (const Leaf& candidate : candidates) next.push_back(Prefix::of(candidate));
  }

  bool is_full() const { return stopping_ == Stopping::at_once && candidates_ >= input_.k; }
  bool falls_short(double log_prob) const { return log_prob / kindest_penalty_ <= to_beat_; }

  // Leaves the live children at the front.
  void nominate_ended(std::uint32_t begin) {
    Prefixes& next = group_.next_;
    for (std::uint32_t place = begin, kept = begin; place < next.size(); ++place) {
      const Prefix child = next[place];
      if (!child.live()) {
        group_.nominate(child, child.status, penalties_.of_children);
      } else if (kept++ < place) {
        next.set(kept - 1, child);
      }
    }
  }

  LikeliestGroup& group_;
  const Beam& beam_;
  const Input input_;
  const Shaper shaper_;
  const Prefixes& parents_;
  const std::uint32_t live_end_;
  const bool is_last_step_;
  const Penalties penalties_;
  const Stopping stopping_;
  const double kindest_penalty_;  // that the stopping rule grants a live prefix
  const bool prunes_;
  std::uint32_t candidates_;  // old and new
  double to_beat_;            // the score of the k-th candidate
  std::uint32_t taken_ = 0, live_ = 0;
  std::span<const Choice> chosen_;
};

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
