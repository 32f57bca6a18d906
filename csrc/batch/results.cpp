#include "batch/results.hpp"

namespace sbs {
namespace {

bool is_sequence(const Leaf& leaf) { return leaf.status != Status::dead_end; }

}  // namespace

ResultSizes measure(std::span<const Outcome> outcomes) {
  ResultSizes sizes;
  for (const Outcome& outcome : outcomes) {
    for (const Leaf& leaf : outcome.leaves) {
      ++(is_sequence(leaf) ? sizes.sequences : sizes.dead_ends);
      sizes.tokens += is_sequence(leaf) ? leaf.length : 0;
    }
  }
  return sizes;
}

void write_results(std::span<const Outcome> outcomes, const ResultColumns& out) {
  Walker walker(
      [tokens = out.tokens, log_probs = out.token_log_probs](std::size_t place, const Node& node) {
        tokens[place] = node.token;
        log_probs[place] = node.token_log_prob;
      });
  std::int64_t sequence = 0, token = 0, dead_end = 0;
  out.starts[0] = out.dead_end_starts[0] = out.token_starts[0] = 0;
  for (std::size_t input = 0; input < outcomes.size(); ++input) {
    for (const Leaf& leaf : outcomes[input].leaves) {
      if (!is_sequence(leaf)) {
        out.dead_end_log_probs[dead_end++] = leaf.log_prob;
        continue;
      }
      walker.add(*outcomes[input].history, leaf.path(), token);
      out.log_probs[sequence] = leaf.log_prob;
      out.scores[sequence] = leaf.score;
      out.finished[sequence] = leaf.status == Status::finished;
      out.token_starts[++sequence] = token += leaf.length;
    }
    out.starts[input + 1] = sequence;
    out.dead_end_starts[input + 1] = dead_end;
    out.thresholds[input] = outcomes[input].threshold;
  }
}

std::vector<Explored> explored_by(const Group& group) {
  struct Place {
    std::size_t input;
    std::int64_t index;
  };
  const History& history = group.history();
  std::vector<Explored> trees;
  std::vector<Place> places(history.size());
  for (NodeId id = 0; id < history.size(); ++id) {
    const Node& node = history[id];
    const bool is_root = node.parent == kNoNode;
    const Place parent = is_root ? Place{trees.size(), -1} : places[node.parent];
    Explored& tree = is_root ? trees.emplace_back() : trees[parent.input];
    places[id] = {parent.input, std::ssize(tree.parents)};
    tree.parents.push_back(parent.index);
    tree.tokens.push_back(is_root ? -1 : node.token);
    tree.log_probs.push_back(is_root ? 0 : tree.log_probs[parent.index] + node.token_log_prob);
    tree.scores.push_back(group.scores()[id]);
    tree.survived.push_back(false);
  }
  for (std::size_t input = 0; input < trees.size(); ++input) {
    Explored& tree = trees[input];
    for (const Leaf& leaf : group.outcome(input).leaves) {
      std::int64_t index = is_sequence(leaf) ? places[leaf.node].index : -1;
      for (; index >= 0 && !tree.survived[index]; index = tree.parents[index]) {
        tree.survived[index] = true;
      }
    }
  }
  return trees;
}

}  // namespace sbs
