#include "search/adaptive.hpp"

#include <numeric>

#include "search/workspace.hpp"
#include "tree/survivors.hpp"

namespace sbs {

void AdaptiveGroup::merge_beams(const Logits& logits, ThreadWorkspaces& workspaces,
                                Workspace& workspace) {
  places_.resize(history_.size());
  undrawn_mass_.make_room(history_.size());
  steering_.resize(inputs_.size());
  for (const Beam& beam : beams_) {
    const AdaptiveTree& tree = trees_[beam.input];
    bool is_steered = depth() < forced_[beam.input].size();
    for (std::uint32_t place = beam.begin; place < beam.end; ++place) {
      if (!prefixes_.is_live(place)) continue;
      const NodeId id = prefixes_.node[place];
      const Node& node = history_[id];
      places_[id] =
          depth() == 0 ? AdaptiveTree::kRoot : tree.child(places_[node.parent], node.token);
      is_steered |= places_[id] != kNoNode;
    }
    steering_[beam.input] = {is_steered ? &tree : nullptr, places_.begin(), forced_[beam.input]};
  }
  StochasticGroup::merge_beams(logits, workspaces, workspace);
}

void AdaptiveGroup::take_note(const Beam& beam, const Selection& selection, const Logits& logits,
                              ThreadWorkspaces& workspaces, Workspace& workspace) {
  const Rules& rules = *inputs_[beam.input].rules;
  const Shaper model(rules, logits, history_, workspaces.workers);
  ends_.resize(beam.end - beam.begin + 1);
  std::ranges::fill(ends_, 0);
  for (const Choice& choice : selection.choices) {
    ends_[choice.parent - beam.begin + 1] += choice.index < Choice::kLeaf;
  }
  std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
  chosen_.resize(selection.choices.size());
  for (const auto& [score, log_prob, parent, index] : selection.choices) {
    if (index >= Choice::kLeaf) continue;
    chosen_[ends_[parent - beam.begin]++] = {log_prob,
                                             model.follow(prefixes_.state[parent], index).token};
  }

  const bool follows_model = !rules.truncation.any() && depth() >= forced_[beam.input].size();
  for (std::uint32_t place = beam.begin, begin = 0; place < beam.end; ++place) {
    const std::uint32_t end = ends_[place - beam.begin];
    if (end == begin) continue;
    const std::span chosen(&chosen_[begin], end - begin);
    begin = end;
    const NodeId id = prefixes_.node[place];
    if (follows_model && places_[id] == kNoNode && undrawn_mass_.note_if_mostly_left(id, chosen))
      continue;
    undrawn_mass_.note(prefixes_[place], chosen, trees_[beam.input], places_[id], model, workspace,
                       workspaces.workers);
  }
}

void AdaptiveGroup::hand_over() const {
  std::vector<NodeId> places(history_.size(), kNoNode);
  for (std::size_t input = 0; input < inputs_.size(); ++input) {
    AdaptiveTree& tree = trees_[input];
    const Outcome round = outcome(input);
    const std::vector<NodeId> survivors = nodes_leading_to(round, places);
    for (const NodeId id : survivors) {
      places[id] = tree.find_or_add_child(places[history_[id].parent], history_[id].token);
    }
    for (const Leaf& leaf : round.leaves) {
      tree[places[leaf.node]].log_share = -kInfinity;
      tree[places[leaf.node]].is_leaf = true;
    }
    const auto update = [&](NodeId id) {
      if (!tree[places[id]].is_leaf)
        tree[places[id]].log_share = undrawn_mass_.log_share(id, tree, places[id]);
    };
    std::for_each(survivors.rbegin(), survivors.rend(), update);
    if (!survivors.empty()) update(history_[survivors.front()].parent);
  }
}

}  // namespace sbs
