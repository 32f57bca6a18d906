#include "search/stochastic_merge.hpp"

namespace sbs {

// Every child comes from its parent's row.
class StochasticGroup::FreshMerge final : public StochasticMerge<FreshMerge> {
 public:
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

void StochasticGroup::merge_beams(const Logits& logits, ThreadWorkspaces& workspaces,
                                  Workspace& workspace) {
  ShortRowSampler* sampler =
      ShortRowSampler::suits(*this, logits) ? &workspace.short_row_sampler.get() : nullptr;
  if (sampler) sampler->draw(*this, logits, workspaces.workers, workspace);
  for (std::size_t number = 0; number < beams_.size(); ++number) {
    const Beam& beam = beams_[number];
    std::optional<Selection> best =
        sampler ? sampler->select(number, keeps_dead_ends_) : std::nullopt;
    if (best) ++path_counts_.short_row_sampler;
    if (!best && FirstChildSampler::suits(*this, beam, logits, workspaces.workers)) {
      best = workspace.first_child_sampler.get().select(*this, beam, logits, workspace.tiles,
                                                        workspaces.workers);
      if (best) ++path_counts_.first_child_sampler;
    }
    if (!best) {
      best = FreshMerge(*this, beam, logits, workspaces, workspace).run();
      ++path_counts_.merge;
    }
    take_note(beam, *best, logits, workspaces, workspace);
    append<true>(best->choices, beam, shaper(beam, logits, workspaces.workers));
    close(beam, best->threshold);
  }
}

void StochasticGroup::take_note(const Beam&, const Selection& best, const Logits&,
                                ThreadWorkspaces&, Workspace&) {
  abandon(depth() * best.overtaken_parents);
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
  // Under a trie only the allowed logits are read, and there are seldom many.
  return row_nanoseconds(input.rules->gathers() ? std::min<std::size_t>(logits.first.size, kTile)
                                                : logits.first.size);
}

}  // namespace sbs
