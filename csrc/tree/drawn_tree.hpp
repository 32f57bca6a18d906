// What a sampler has drawn: enough to carry on, with no logits and no model state.
#pragma once

#include <array>
#include <unordered_map>

#include "rows/shaped_row.hpp"
#include "tree/prefixes.hpp"
#include "tree/stored_draws.hpp"

namespace sbs {

// A node's children here are its first ones in Gumbel order. They hang from one another as a
// binary tree, child number n holding 2n + 1 and 2n + 2. A child with all that hang from it is its
// group, so a round finds the best of many siblings, and updates them, in logarithmic time.
class DrawnTree {
 public:
  static constexpr NodeId kRoot = 0;

  // What a round of search notes about each node of its own history.
  struct Trace {
    double sibling_gumbel = -kInfinity;  // of the parent's next child after this one
    double sibling_share = 0;            // of the parent's probability, left for its later children
    std::uint32_t draw = 0;              // how many siblings came before it
    NodeId drawn = kNoNode;              // its node here, if it had one already
    bool is_masked = false;              // since then, so that nothing beneath it is left
  };

  explicit DrawnTree(std::uint64_t seed);

  // From columns that have passed their `check`.
  DrawnTree(const StoredDraws&, std::size_t input);
  void store(StoredDraws&) const;

  // Adds a finished round's leaves, or throws and changes nothing. `places` has kNoNode for each
  // of this input's nodes in the round's history, and is overwritten.
  void absorb(const Outcome& round, std::span<const Trace> traces, std::span<NodeId> places);

  // Whether the draws come from more than one distribution, so that they have no weights.
  bool has_changed_model() const { return has_changed_model_; }
  void note_changed_model() { has_changed_model_ = true; }

  const History& history() const { return history_; }
  std::span<const Leaf> leaves() const { return leaves_; }

  // The Gumbel of the best leaf that follows the first `count`, and the probability of them all.
  double threshold_after(std::size_t count) const;
  double mass_after(std::size_t count) const;

  // The best Gumbel beneath a node that has not been drawn, or -inf; and the probability of all
  // that has not, given the node.
  double best_left(NodeId id) const;
  double share_left(NodeId id) const;

  // The same for a node's children that are not here.
  double next_gumbel(NodeId id) const { return branches_[id].next_gumbel; }
  double next_share(NodeId id) const { return branches_[id].next_share; }

  NodeId child(NodeId parent, std::uint32_t draw) const;
  std::uint32_t draw(NodeId id) const { return branches_[id].draw; }
  std::uint32_t child_count(NodeId id) const { return branches_[id].child_count; }
  bool has_forbidden_child(NodeId id) const { return branches_[id].has_forbidden_child; }
  NodeId first_child(NodeId id) const { return branches_[id].first_child; }
  std::array<NodeId, 2> subgroups(NodeId id) const { return branches_[id].subgroups; }
  double best_in_group(NodeId id) const {
    return id == kNoNode ? -kInfinity : branches_[id].best_in_group;
  }

  // Where a node's children lie in its row, by `index_of(token)`. The result may be `scratch`.
  template <class IndexOf>
  const ExcludedBits& children_in_row(NodeId id, std::size_t row_size, const IndexOf& index_of,
                                      ExcludedBits& scratch) const {
    const auto add_to = [&](ExcludedBits& excluded, NodeId child) {
      const std::size_t index = index_of(history_[child].token);
      if (index < row_size) excluded.add(index, row_size);
    };
    const std::uint32_t count = child_count(id);
    if (count < std::max<std::size_t>(row_size / kTile, 64)) {
      scratch.clear();
      for_group(first_child(id), [&](NodeId child) { add_to(scratch, child); });
      return scratch;
    }
    WideRow& row = wide_rows_[id];
    if (row.size != row_size) row = {.size = row_size};
    for (; row.listed < count; ++row.listed) add_to(row.children, child(id, row.listed));
    return row.children;
  }

 private:
  struct Branch {
    double best_in_group = -kInfinity;
    double mass_in_group = 0;  // what is left, given the parent
    double next_gumbel = -kInfinity;
    double next_share = 0;
    NodeId first_child = kNoNode;
    std::array<NodeId, 2> subgroups = {kNoNode, kNoNode};
    std::uint32_t child_count = 0, draw = 0;
    bool has_forbidden_child = false;
  };

  // Kept where listing the children afresh would cost more than reading the row.
  struct WideRow {
    ExcludedBits children = {};
    std::size_t size = 0;
    std::uint32_t listed = 0;
  };

  template <class Visit>
  void for_group(NodeId id, const Visit& visit) const {
    for (; id != kNoNode; id = subgroups(id)[1]) {
      visit(id);
      for_group(subgroups(id)[0], visit);
    }
  }

  double mass_in_group(NodeId id) const { return id == kNoNode ? 0 : branches_[id].mass_in_group; }
  void reserve(std::size_t nodes, std::size_t leaves);
  NodeId add_child(NodeId parent, Node node, const Trace&);
  void add_leaf(Leaf leaf, NodeId id, bool is_masked);
  NodeId& mark_way_to(NodeId parent, std::uint32_t draw);
  void mark(NodeId id);
  void refresh(NodeId id);

  History history_;
  std::vector<Branch> branches_;  // one for each node of history_
  std::vector<Leaf> leaves_;      // in draw order, dead ends included
  std::vector<double> masses_;    // of each leaf and all that follow it
  std::vector<NodeId> stale_;     // earlier nodes whose groups the round being absorbed changes
  mutable std::unordered_map<NodeId, WideRow> wide_rows_;
  bool has_changed_model_ = false;
};

}  // namespace sbs
