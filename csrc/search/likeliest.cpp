#include "search/likeliest.hpp"

#include <iterator>

#include "search/merge.hpp"

namespace sbs {
namespace {

// On a tie the one that was chosen earlier wins.
bool ranks_higher(const Prefix& a, const Prefix& b) {
  return a.score == b.score ? a.node < b.node : a.score > b.score;
}

}  // namespace

class LikeliestBeam::Step : Merge<Step, RankedRow> {
 public:
  Step(LikeliestBeam& beam, const Logits& logits, Team& team, Workspace& workspace)
      : Merge(beam.prefixes_, logits, team, workspace, workspace.ranked,
              beam.nanoseconds_per_row(logits)),
        beam_(beam),
        k_(beam.input_.k),
        softmax_(beam.rules_.softmax),
        length_(parents_.front().length + 1),
        penalty_(beam.penalty_at(length_)),
        stopping_(beam.options_.stopping),
        kindest_penalty_(stopping_ == Stopping::when_hopeless
                             ? std::max(penalty_, beam.penalty_at(beam.input_.max_length))
                             : penalty_),
        prunes_(stopping_ == Stopping::when_hopeless && beam.options_.normalize) {}

  [[gnu::flatten]] void run() {
    beam_.new_candidates_.clear();
    for (const Prefix& parent : parents_) {
      if (!logits_.is_done(parent.row)) continue;
      beam_.nominate(parent, Status::finished, beam_.penalty_at(parent.length));
    }
    Merge::run();
    const auto& candidates = beam_.rank_candidates();
    auto& live = beam_.next_;
    while (!live.empty() && is_hopeless(live.back().log_prob, candidates)) live.pop_back();
    if (!live.empty() && (is_full() || falls_short(live.front().log_prob, candidates)))
      live.clear();
  }

 private:
  friend Merge;
  using Offer = sbs::Offer<RankedRow>;

  // In the last step, nothing after the best k children can matter.
  std::size_t wanted() const {
    const bool is_last = length_ == beam_.input_.max_length || is_full();
    return k_ - (is_last ? std::min(taken_, k_) : beam_.next_.size());
  }

  // Values that are not normalised may exceed 0, so then every row is read.
  double bound(const Prefix& parent) const {
    return beam_.options_.normalize ? parent.log_prob : kInfinity;
  }

  static bool wins_tie(const Offer& a, const Offer& b) { return a.parent < b.parent; }

  void visit(std::uint32_t place) {
    if (reads_row(parents_[place])) offer_best(place, visited_row(place), 0);
  }

  void take(const Offer& offer) {
    RankedRow& row = *offer.row;
    const double log_prob = best_log_prob(row);
    Prefix child = beam_.child_of(parents_[offer.parent], row.children.take(), log_prob);
    child.score = child.log_prob;
    offer_best(offer.parent, row, offer.draw + 1);
    if (length_ <= beam_.rules_.min_length && beam_.rules_.is_end(child.last)) return;
    const bool among_best = taken_++ < k_;
    if (!child.live() && !among_best) return;
    beam_.record(child, log_prob, offer.draw);
    if (child.live()) return beam_.next_.push_back(child);
    beam_.nominate(child, child.status, penalty_);
  }

  void offer_best(std::uint32_t place, RankedRow& row, std::uint32_t draw) {
    const double log_prob = parents_[place].log_prob + best_log_prob(row);
    const bool possible = row.children.best() >= row.floor && log_prob > -kInfinity;
    if (!possible || is_hopeless(log_prob, beam_.candidates_)) return release(row);
    offer({log_prob, place, draw, &row});
  }

  double best_log_prob(const RankedRow& row) const {
    return row.normalizer.log_prob(row.children.best(), softmax_);
  }

  // Stopping

  bool is_full() const {
    return stopping_ == Stopping::at_once &&
           beam_.candidates_.size() + beam_.new_candidates_.size() >= k_;
  }

  bool falls_short(double log_prob, const std::vector<Prefix>& candidates) const {
    return candidates.size() == k_ && log_prob / kindest_penalty_ <= candidates.back().score;
  }

  // Whether nothing that starts with this log-probability can enter the best k. All that ranks
  // below it is hopeless too, so dropping it changes no result and spares the model a row.
  bool is_hopeless(double log_prob, const std::vector<Prefix>& candidates) const {
    return prunes_ && falls_short(log_prob, candidates);
  }

  // Reading rows

  bool reads_row(const Prefix& parent) const { return !logits_.is_done(parent.row); }

  void read(const Prefix& parent, RankedRow& row, Workspace& own) const {
    const bool normalize = beam_.options_.normalize;
    const Masks& masks = beam_.rules_.masks;
    Tiles& tiles = own.tiles;
    const Values allowed = beam_.allowed_logits(parent, logits_, row.allowed_logits);
    // The whole row is normalised, so that a constraint cannot raise a score.
    const Values scanned = normalize ? logits_.row(parent.row) : allowed;
    const auto scan = [&](double floor) {
      row.floor = floor;
      tiles.scan(scanned, softmax_.with_floor(normalize ? floor : kInfinity), team_.workers);
    };
    scan(masks.floor(scanned.dtype));
    row.fault = tiles.valid() ? nullptr : kNotFinite;
    if (row.fault) return;
    if (masks.needs_judging(tiles.max(), scanned.dtype)) [[unlikely]] {
      const Masks::Verdict verdict = masks.judge(scanned, tiles, team_.workers);
      row.fault = verdict.fault;
      scan(verdict.floor);
    }
    row.normalizer = normalize ? Normalizer::of(tiles) : Normalizer{};
    if (normalize && beam_.rules_.constraint) tiles.scan_maxima(allowed, team_.workers);
    row.children.open(allowed, tiles);
  }

  LikeliestBeam& beam_;
  const std::size_t k_;
  const Softmax& softmax_;
  const std::uint32_t length_;  // of the children
  const double penalty_;
  const Stopping stopping_;
  const double kindest_penalty_;  // that the stopping rule grants a live prefix
  const bool prunes_;
  std::size_t taken_ = 0;
};

LikeliestBeam::LikeliestBeam(const Rules& rules, const Input& input, const Options& options)
    : Beam(rules, input), options_(options) {
  if (!prefixes_.front().live()) candidates_.swap(prefixes_);
}

void LikeliestBeam::merge(const Logits& logits, Team& team, Workspace& workspace) {
  Step(*this, logits, team, workspace).run();
}

void LikeliestBeam::end_live_prefixes() {
  new_candidates_.clear();
  for (const Prefix& prefix : prefixes_)
    nominate(prefix, Status::cut_off, penalty_at(prefix.length));
  rank_candidates();
}

double LikeliestBeam::penalty_at(std::uint32_t length) const {
  return length == 0 ? 1 : std::pow(length, options_.length_penalty);
}

void LikeliestBeam::nominate(Prefix candidate, Status status, double penalty) {
  candidate.status = status;
  candidate.score = candidate.log_prob / penalty;
  new_candidates_.push_back(candidate);
}

const std::vector<Prefix>& LikeliestBeam::rank_candidates() {
  auto &fresh = new_candidates_, &ranked = next_candidates_;
  ranked.clear();
  if (fresh.empty()) return candidates_;
  if (!std::ranges::is_sorted(fresh, ranks_higher)) std::ranges::sort(fresh, ranks_higher);
  std::ranges::merge(candidates_, fresh, std::back_inserter(ranked), ranks_higher);
  ranked.resize(std::min(ranked.size(), input_.k));
  return ranked;
}

void LikeliestBeam::commit() noexcept {
  Beam::commit();
  if (!next_candidates_.empty()) candidates_.swap(next_candidates_);
}

}  // namespace sbs
