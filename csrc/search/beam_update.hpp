// One beam's step of beam search: which children go on, which are candidates, and when to stop.
#pragma once

#include "search/beam_search.hpp"
#include "search/fast/short_row_selector.hpp"

namespace sbs {

// It is shown the children, likeliest first, for as long as it wants more.
class BeamSearchGroup::BeamUpdate {
 public:
  BeamUpdate(BeamSearchGroup& group, const Beam& beam, const Divisors& divisors,
             const Logits& logits, Workers& workers)
      : group_(group),
        beam_(beam),
        input_(group.inputs_[beam.input]),
        shaper_(group.shaper(beam, logits, workers)),
        parents_(group.prefixes_),
        live_end_(group.first_candidate(beam)),
        is_last_step_(group.depth() + 1 == input_.max_length),
        divisors_(divisors),
        stopping_(group.options_.stopping),
        best_case_divisor_(stopping_ == Stopping::when_hopeless
                               ? std::max(divisors.of_children, group.divisor_at(input_.max_length))
                               : divisors.of_children),
        prunes_(stopping_ == Stopping::when_hopeless && group.options_.is_bounded(*input_.rules)),
        has_stops_(input_.rules->has_stops()),
        guesses_left_(group.stop_answers().stop_guesses_for(input_.k)),
        candidates_(beam.end - live_end_),
        to_beat_(candidates_ == input_.k ? parents_.score[beam.end - 1] : kNothing) {
    group.choices_.clear();
    for (std::uint32_t place = beam.begin; logits.done && place < live_end_; ++place) {
      if (!logits.is_done(parents_.row[place])) continue;
      group.add_finished(parents_[place], Status::finished, divisors.of_parents);
      ++candidates_;
    }
  }

  std::uint32_t live_end() const { return live_end_; }

  // In the last step, nothing after the best k children can matter. Nor can it if those have all
  // ended, unless the search waits for longer sequences.
  std::size_t wanted() const {
    const bool may_end =
        is_last_step_ || is_full() ||
        (live_ == 0 && considered_ >= input_.k && stopping_ != Stopping::when_hopeless);
    return input_.k - (may_end ? std::min(considered_, input_.k) : live_);
  }

  // Whether nothing that starts with this log-probability can enter the best k. All that ranks
  // below it is hopeless too, so dropping it changes no result and spares the model a row.
  bool is_hopeless(double log_prob) const { return prunes_ && falls_short(log_prob); }

  void consider(const Choice& child) {
    const Edge edge = shaper_.follow(parents_.state[child.parent], child.index);
    if (shaper_.bans(group_.depth(), edge)) return;
    const bool ends = edge.ends || is_last_step_ ||
                      (has_stops_ && group_.stops(beam_, child.parent, edge.token, guesses_left_));
    const bool is_among_best = considered_++ < input_.k;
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
    considered_ = live_ = 0;
    group_.choices_.clear();
    return false;
  }

  void append_next_beam() {
    Prefixes& next = group_.next_;
    const std::uint32_t begin = next.size();
    if (chosen_.empty()) chosen_ = group_.choices_;
    group_.append<false>(chosen_, beam_, shaper_);
    if (live_ == 0 && candidates_ == chosen_.size()) {  // the only candidates, and in order
      for (std::uint32_t place = begin; place < next.size(); ++place)
        next.score[place] /= divisors_.of_children;
    } else if (candidates_ > 0) {
      append_candidates(begin);
    }
    group_.close(beam_);
  }

 private:
  // No score is at or below it.
  static constexpr double kNothing = kNaN;

  // It drops the live children that cannot matter.
  void append_candidates(std::uint32_t begin) {
    Prefixes& next = group_.next_;
    if (live_ < chosen_.size()) add_finished_children(begin);
    const auto candidates = group_.rank_candidates(beam_, live_end_);
    if (candidates.size() == input_.k) to_beat_ = candidates.back().score;
    std::uint32_t end = begin + live_;
    while (end > begin && is_hopeless(next.log_prob[end - 1])) --end;
    const bool stops = end == begin || is_full() || falls_short(next.log_prob[begin]);
    next.resize(stops ? begin : end);
    for (const Leaf& candidate : candidates) next.push_back(Prefix::of(candidate));
  }

  bool is_full() const { return stopping_ == Stopping::at_once && candidates_ >= input_.k; }
  bool falls_short(double log_prob) const { return log_prob / best_case_divisor_ <= to_beat_; }

  // Leaves the live children at the front.
  void add_finished_children(std::uint32_t begin) {
    Prefixes& next = group_.next_;
    for (std::uint32_t place = begin, kept = begin; place < next.size(); ++place) {
      const Prefix child = next[place];
      if (!child.live()) {
        group_.add_finished(child, child.status, divisors_.of_children);
      } else if (kept++ < place) {
        next.set(kept - 1, child);
      }
    }
  }

  BeamSearchGroup& group_;
  const Beam& beam_;
  const Input input_;
  const Shaper shaper_;
  const Prefixes& parents_;
  const std::uint32_t live_end_;
  const bool is_last_step_;
  const Divisors divisors_;
  const Stopping stopping_;
  const double best_case_divisor_;  // that the stopping rule grants a live prefix
  const bool prunes_, has_stops_;
  std::size_t guesses_left_;
  std::uint32_t candidates_;  // old and new
  double to_beat_;            // the score of the k-th candidate
  std::uint32_t considered_ = 0, live_ = 0;
  std::span<const Choice> chosen_;
};

}  // namespace sbs
