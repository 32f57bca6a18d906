#include "tree/drawn_tree.hpp"

#include "rows/child_stream.hpp"
#include "tree/survivors.hpp"

namespace sbs {
namespace {

// In place of a group's best Gumbel until it is refreshed.
constexpr double kStale = kNaN;

// Calls `turn(0 or 1)` for each step from a first child down to child number `draw`.
template <class Turn>
inline void for_turns(std::uint32_t draw, const Turn& turn) {
  const std::uint32_t way = draw + 1;
  for (int bit = std::bit_width(way) - 2; bit >= 0; --bit) turn(way >> bit & 1);
}

}  // namespace

DrawnTree::DrawnTree(std::uint64_t seed) {
  history_.reserve(1);
  history_.add({0, kNoNode, -1});
  branches_.push_back({.next_gumbel = root_gumbel(Noise::of_root(seed)), .next_share = 1});
}

void DrawnTree::absorb(const Outcome& round, std::span<const Trace> traces,
                       std::span<NodeId> places) {
  const std::vector<NodeId> survivors = nodes_leading_to(round, places);
  const std::size_t old_nodes = history_.size(), old_leaves = leaves_.size();
  reserve(old_nodes + survivors.size(), old_leaves + round.leaves.size());
  stale_.clear();
  stale_.reserve(std::min(old_nodes, 32 * survivors.size()));

  for (const NodeId id : survivors) {
    const Node& node = (*round.history)[id];
    if (traces[id].drawn == kNoNode) {
      places[id] = add_child(places[node.parent], node, traces[id]);
    } else {
      mark(places[id] = mark_way_to(places[node.parent], traces[id].draw));
    }
  }
  for (const Leaf& leaf : round.leaves) {
    add_leaf(leaf, places[leaf.node], traces[leaf.node].is_masked);
  }

  // A group depends only on nodes that were added, or marked, after it.
  for (std::size_t id = history_.size(); id-- > old_nodes;) refresh(static_cast<NodeId>(id));
  std::for_each(stale_.rbegin(), stale_.rend(), [&](NodeId id) { refresh(id); });

  masses_.resize(leaves_.size());
  double mass = share_left(kRoot);
  for (std::size_t i = leaves_.size(); i-- > old_leaves;) {
    masses_[i] = mass += std::exp(leaves_[i].log_prob);
  }
}

double DrawnTree::threshold_after(std::size_t count) const {
  return count < leaves_.size() ? leaves_[count].score : best_left(kRoot);
}

double DrawnTree::mass_after(std::size_t count) const {
  return std::min(count < masses_.size() ? masses_[count] : share_left(kRoot), 1.0);
}

double DrawnTree::best_left(NodeId id) const {
  return std::max(next_gumbel(id), best_in_group(first_child(id)));
}

double DrawnTree::share_left(NodeId id) const {
  return next_share(id) + mass_in_group(first_child(id));
}

NodeId DrawnTree::child(NodeId parent, std::uint32_t draw) const {
  NodeId id = first_child(parent);
  for_turns(draw, [&](std::size_t side) { id = subgroups(id)[side]; });
  return id;
}

void DrawnTree::reserve(std::size_t nodes, std::size_t leaves) {
  if (nodes >= kNoNode) throw std::length_error("a sampler holds at most 2**32 - 1 prefixes");
  if (nodes > branches_.capacity()) {
    history_.reserve(2 * nodes);
    branches_.reserve(2 * nodes);
  }
  if (leaves > leaves_.capacity()) {
    masses_.reserve(2 * leaves);
    leaves_.reserve(2 * leaves);
  }
}

NodeId DrawnTree::add_child(NodeId parent, Node node, const Trace& trace) {
  node.parent = parent;
  const std::uint32_t draw = branches_[parent].child_count++;
  const NodeId id = history_.add(node);
  branches_.push_back({.best_in_group = kStale, .draw = draw});
  mark_way_to(parent, draw) = id;
  branches_[parent].has_forbidden_child |= node.token == kForbidden;
  branches_[parent].next_gumbel = trace.sibling_gumbel;
  branches_[parent].next_share = trace.sibling_share;
  return id;
}

void DrawnTree::add_leaf(Leaf leaf, NodeId id, bool is_masked) {
  // A model that answers differently on replay can turn an inner node into a leaf. If its row has
  // only run out, what lies beneath its earlier children can still be drawn.
  Branch& branch = branches_[id];
  branch.next_gumbel = -kInfinity;
  branch.next_share = 0;
  if (leaf.status != Status::dead_end || is_masked) branch.first_child = kNoNode;
  leaf.node = id;
  leaves_.push_back(leaf);
}

// Marks the groups that hold a child, and returns the link to it.
NodeId& DrawnTree::mark_way_to(NodeId parent, std::uint32_t draw) {
  NodeId* link = &branches_[parent].first_child;
  for_turns(draw, [&](std::size_t side) {
    mark(*link);
    link = &branches_[*link].subgroups[side];
  });
  return *link;
}

void DrawnTree::mark(NodeId id) {
  if (!std::isnan(std::exchange(branches_[id].best_in_group, kStale))) stale_.push_back(id);
}

void DrawnTree::refresh(NodeId id) {
  const auto [left, right] = subgroups(id);
  Branch& branch = branches_[id];
  branch.best_in_group = std::max({best_left(id), best_in_group(left), best_in_group(right)});
  branch.mass_in_group = share_left(id) * std::exp(history_[id].token_log_prob) +
                         mass_in_group(left) + mass_in_group(right);
}

}  // namespace sbs
