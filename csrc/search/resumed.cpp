#include "search/resumed.hpp"

#include <ranges>

#include "search/stochastic_merge.hpp"

namespace sbs {

// A prefix that earlier draws passed through competes on the best Gumbel left beneath it. Its
// children come from the tree of those draws, and then from what is left of its row.
class ResumedGroup::ResumedMerge final : public StochasticMerge<ResumedMerge> {
 public:
  ResumedMerge(ResumedGroup& group, const Beam& beam, const Logits& logits,
               ThreadWorkspaces& workspaces, Workspace& workspace)
      : StochasticMerge(group, beam, logits, workspaces, workspace),
        earlier_(group.earlier_[beam.input]),
        traces_(group.traces_),
        drift_(group.drifts_[beam.input]),
        resumed_(group) {}

  void append_next_beam(const Beam& beam) {
    const std::size_t begin = resumed_.next_.size();
    const Selection best = run();
    resumed_.append<true>(best.choices, beam, shaper_);
    for (const auto& [choice, share] : new_dead_ends_) {
      resumed_.next_.status[begin + choice] = Status::dead_end;
      resumed_.next_.log_prob[begin + choice] +=
          std::log(std::max(share, std::numeric_limits<double>::min()));
    }
    resumed_.close(beam, best.threshold);
  }

  void start(const Prefix& parent, ChildStream& children, Workspace& own) const {
    const NodeId drawn = traces_[parent.node].drawn;
    if (drawn == kNoNode) return children.start(parent.log_prob, parent.noise, parent.score);
    skip_earlier_children(parent, drawn, children, own);
  }

  // A later round needs the next Gumbel however low it is.
  static double irrelevant() { return -kInfinity; }

  bool drawn_before(NodeId a, NodeId b) const { return traces_[a].draw < traces_[b].draw; }

  void keep_newest(std::uint32_t place, SampledRow& row) {
    traces_.push_back(
        {row.children.gumbel(), row.children.sampler.remaining_share(), row.newest.draw});
    StochasticMerge::keep_newest(place, row);
  }

 private:
  friend Base;

  NodeId drawn_at(std::uint32_t place) const { return traces_[parents_.node[place]].drawn; }

  bool reads_row(std::uint32_t place) const {
    return StochasticMerge::reads_row(place) && drawn_at(place) == kNoNode;
  }

  void visit(std::uint32_t place) {
    const NodeId drawn = parents_.is_live(place) ? drawn_at(place) : kNoNode;
    if (drawn == kNoNode) return StochasticMerge::visit(place);
    if (!is_done(place)) return offer_again(place);
    if (earlier_.child_count(drawn) > 0) drift_.add(0, -kInfinity, 1);  // it used to go on
    StochasticMerge::visit(place);
  }

  void take(const Offer& offer) {
    if (offer.row) return StochasticMerge::take(offer);
    offer.drawn == kNoNode ? take_first_new(offer) : take_again(offer);
  }

  [[gnu::noinline]] void offer_again(std::uint32_t place) {
    const NodeId parent = drawn_at(place);
    measure_drift(parents_[place], parent);
    offer_group(place, earlier_.first_child(parent));
    compete({earlier_.next_gumbel(parent), place, earlier_.child_count(parent)});
  }

  // The first few children stand for the row, since listing a wide one in each round would be slow.
  void measure_drift(const Prefix& parent, NodeId drawn) {
    constexpr std::uint32_t kCompared = 7;
    if (earlier_.first_child(drawn) == kNoNode) return;
    SampledRow& row = workspace_.sampled.rows.acquire();
    if (const char* fault = open(parent, row, workspace_)) throw InvalidRow(parent.row, fault);
    const RowSampler& sampler = row.children.sampler;
    for (std::uint32_t draw = 0; draw < std::min(earlier_.child_count(drawn), kCompared); ++draw) {
      const Node& child = earlier_.history()[earlier_.child(drawn, draw)];
      const bool is_forbidden = child.token == kForbidden;
      // One token that crosses the cut can change that child's probability by any factor.
      if (is_forbidden && input_.rules->truncation.any()) continue;
      const std::uint32_t index =
          is_forbidden ? kForbidden : shaper_.index_of(parent.state, child.token);
      drift_.add(child.token_log_prob, sampler.allows(index) ? sampler.log_prob(index) : -kInfinity,
                 input_.rules->softmax.temperature);
    }
    release(row);
  }

  // No member of a group was drawn before its head, so ties still go to the earlier draw.
  void offer_group(std::uint32_t place, NodeId head) {
    if (head == kNoNode) return;
    compete({earlier_.best_in_group(head), place, earlier_.draw(head), nullptr, head, true});
  }

  [[gnu::noinline]] void take_again(const Offer& offer) {
    if (offer.is_group) {
      for (const NodeId head : earlier_.subgroups(offer.drawn)) offer_group(offer.parent, head);
    }
    const double gumbel = earlier_.best_left(offer.drawn);
    if (gumbel == offer.score) return keep_again(offer);
    compete({gumbel, offer.parent, offer.draw, nullptr, offer.drawn});
  }

  void keep_again(const Offer& offer) {
    const Prefix parent = parents_[offer.parent];
    const Node& node = earlier_.history()[offer.drawn];
    const bool is_masked = shaper_.masks(parent, node.token, workspace_.shaping);
    traces_.push_back({.draw = offer.draw, .drawn = offer.drawn, .is_masked = is_masked});
    const std::uint32_t index = is_masked ? kForbidden : shaper_.index_of(parent.state, node.token);
    choices_.push_back({offer.score, node.token_log_prob, offer.parent, index});
    if (!is_masked) return;
    drift_.add(node.token_log_prob, -kInfinity, 1);
    end_newest(earlier_.share_left(offer.drawn));
  }

  [[gnu::noinline]] void take_first_new(const Offer& offer) {
    SampledRow& row = read_now(offer.parent);
    if (!row.dead_end) return keep_newest(offer.parent, row);
    release(row);
    choices_.push_back({offer.score, 0, offer.parent, Choice::kDeadEnd});
    end_newest(earlier_.next_share(drawn_at(offer.parent)));
  }

  // A dead end that appears on replay stands only for the share of its prefix that was left.
  void end_newest(double share) { new_dead_ends_.emplace_back(choices_.size() - 1, share); }

  // Removing them by token keeps draws distinct even if the logits differ on replay.
  [[gnu::noinline]] void skip_earlier_children(const Prefix& parent, NodeId drawn,
                                               ChildStream& children, Workspace& own) const {
    const auto index_of = [&](std::uint32_t token) {
      return shaper_.index_of(parent.state, token);
    };
    children.sampler.remove_all(earlier_.children_in_row(drawn, children.sampler.row.values.size,
                                                         index_of, own.earlier_children),
                                own.sampling);
    if (earlier_.has_forbidden_child(drawn)) children.sampler.remove(kForbidden, own.sampling);
    children.start(parent.log_prob, parent.noise, earlier_.next_gumbel(drawn),
                   earlier_.child_count(drawn));
  }

  const DrawnTree& earlier_;
  Column<DrawnTree::Trace>& traces_;
  Drift& drift_;
  ResumedGroup& resumed_;
  std::vector<std::pair<std::size_t, double>> new_dead_ends_;  // a choice's number, and its share
};

Prefix ResumedGroup::root_of(const Input& input) {
  traces_.resize(history_.size());
  traces_.push_back({.drawn = DrawnTree::kRoot});
  drifts_.resize(inputs_.size() + 1);
  const double gumbel = earlier_[inputs_.size()].best_left(DrawnTree::kRoot);
  return {.score = gumbel, .noise = Noise::of_root(input.seed)};
}

void ResumedGroup::merge_beams(const Logits& logits, ThreadWorkspaces& workspaces,
                               Workspace& workspace) {
  traces_.resize(history_.size());
  Siblings& siblings = workspace.siblings;
  ShortRowSampler* sampler = ShortRowSampler::suits(*this, logits) && find_fresh_beams(siblings)
                                 ? &workspace.short_row_sampler.get()
                                 : nullptr;
  if (sampler) sampler->draw(*this, logits, workspaces.workers, workspace, &siblings);
  for (std::size_t number = 0; number < beams_.size(); ++number) {
    const Beam& beam = beams_[number];
    const std::optional<Selection> best = sampler ? sampler->select(number, true) : std::nullopt;
    ++(best ? path_counts_.short_row_sampler : path_counts_.merge);
    if (!best) {
      ResumedMerge(*this, beam, logits, workspaces, workspace).append_next_beam(beam);
      continue;
    }
    for (const Choice& choice : best->choices) {
      if (choice.index < Choice::kLeaf) traces_.push_back(siblings.trace_next(choice.parent));
    }
    append<true>(best->choices, beam, shaper(beam, logits, workspaces.workers));
    close(beam, best->threshold);
  }
}

bool ResumedGroup::find_fresh_beams(Siblings& siblings) const {
  const auto was_passed = [&](std::uint32_t place) {
    return prefixes_.is_live(place) && traces_[prefixes_.node[place]].drawn != kNoNode;
  };
  siblings.is_fresh.clear();
  for (const Beam& beam : beams_) {
    siblings.is_fresh.push_back(
        std::ranges::none_of(std::views::iota(beam.begin, beam.end), was_passed));
  }
  return std::ranges::count(siblings.is_fresh, true) > 0;
}

void ResumedGroup::hand_over() const {
  std::vector<NodeId> places(history_.size(), kNoNode);
  for (std::size_t input = 0; input < inputs_.size(); ++input) {
    earlier_[input].absorb(outcome(input), traces_, places);
    if (drifts_[input].exceeds_rounding()) earlier_[input].note_changed_model();
  }
}

}  // namespace sbs
