#include "search/stochastic_merge.hpp"

namespace sbs {

// Every child comes from its parent's row.
class StochasticGroup::FreshMerge final : public StochasticMerge<FreshMerge> {
 public:
  using StochasticMerge::overtaken_parents;
  using StochasticMerge::StochasticMerge;

  static void start(const Prefix& parent, ChildStream& children, Workspace&) {
    children.start(parent.log_prob, parent.noise, parent.score);
  }

  double irrelevant() const { return threshold_; }

  // Siblings enter the history in the order of their draws.
  static bool drawn_before(NodeId a, NodeId b) { return a < b; }

 private:
  friend Base;
};

Prefix StochasticGroup::root_of(const Input& input) {
  const Noise noise = Noise::of_root(input.seed);
  // Fixing its Gumbel at 0, as the paper's listing does, would bias the importance weights.
  return {.score = root_gumbel(noise), .noise = noise};
}

void StochasticGroup::merge_beams(const Logits& logits, Team& team, Workspace& workspace) {
  Waves* waves = Waves::suit(*this, logits) ? &workspace.waves.get() : nullptr;
  if (waves) waves->draw(*this, logits, team.workers, workspace.sampling.top_k, workspace.shaping);
  const std::size_t depth = this->depth();
  for (std::size_t number = 0; number < beams_.size(); ++number) {
    const Beam& beam = beams_[number];
    const auto drawn = waves ? waves->drawn(number) : std::nullopt;
    if (drawn && (keeps_dead_ends_ || !drawn->has_dead_end) &&
        keep_drawn(beam, *waves, *drawn, logits, team.workers)) {
      abandon(depth * drawn->later.size());
      continue;
    }
    FreshMerge merge(*this, beam, logits, team, workspace);
    close(beam, merge.run());
    abandon(depth * merge.overtaken_parents());
  }
}

[[gnu::flatten]] bool StochasticGroup::keep_drawn(const Beam& beam, const Waves& waves,
                                                  const Waves::Drawn& drawn, const Logits& logits,
                                                  Workers& workers) {
  const Input input = inputs_[beam.input];
  const Shaper shaper(*input.rules, logits, workers);
  const std::size_t nodes = history_.size();
  const std::size_t count =
      std::min<std::size_t>(input.k, beam.end - beam.begin + drawn.later.size());
  auto later = drawn.later.begin();
  std::uint32_t place = beam.begin;
  bool needs_merge = false;
  double previous = kInfinity;
  for (std::size_t kept = 0; kept < count; ++kept) {
    double gumbel = place < beam.end ? prefixes_.score[place] : -kInfinity;
    if (later != drawn.later.end() && later->gumbel > gumbel) {
      const Prefix parent = prefixes_[later->place];
      keep_child(parent, shaper.follow(parent, later->index), later->log_prob,
                 gumbel = later->gumbel, input);
      ++later;
    } else {
      const Prefix parent = prefixes_[place];
      const Waves::FirstChild& first = waves.first_child(place++);
      if (!parent.live()) {
        next_.push_back(parent);
      } else if (logits.is_done(parent.row)) {
        keep_as_leaf(parent, Status::finished);
      } else if (first.index == first.kNone) {
        keep_as_leaf(parent, Status::dead_end);
      } else {
        keep_child(parent, shaper.follow(parent, first.index), first.log_prob, gumbel, input);
      }
    }
    needs_merge |= gumbel == std::exchange(previous, gumbel);
  }
  if (needs_merge || previous == drawn.threshold) {
    reopen(nodes);
    return false;
  }
  close(beam, drawn.threshold);
  return true;
}

void StochasticGroup::cut_off_beams() {
  for (const Beam& beam : beams_) {
    for (std::uint32_t place = beam.begin; place < beam.end; ++place) {
      Prefix prefix = prefixes_[place];
      if (prefix.live()) prefix.status = Status::cut_off;
      next_.push_back(prefix);
    }
    close(beam, beam.threshold);
  }
}

double StochasticGroup::nanoseconds_per_row(const Input& input, const Logits& logits) const {
  // Under a constraint only the allowed logits are read, and there are seldom many.
  return row_nanoseconds(input.rules->constraint ? std::min<std::size_t>(logits.first.size, kTile)
                                                 : logits.first.size);
}

}  // namespace sbs
