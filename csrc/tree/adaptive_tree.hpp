// What an adaptive sampler has drawn and learnt: two numbers for each prefix that it drew through.
#pragma once

#include <array>

#include "simd/values.hpp"
#include "tree/history.hpp"

namespace sbs {

// Siblings hang from one another as a binary tree, by the bits of their tokens.
class AdaptiveTree {
 public:
  static constexpr NodeId kRoot = 0;

  struct Branch {
    std::uint32_t token : 31 = 0;
    std::uint32_t is_leaf : 1 = false;  // it has been drawn itself
    NodeId first_child = kNoNode;
    std::array<NodeId, 2> siblings = {kNoNode, kNoNode};
    double log_share = 0;  // of its probability that is still undrawn; -inf exactly when none is
    double advantage = 0;
  };

  AdaptiveTree() { branches_.push_back({}); }

  Branch& operator[](NodeId id) { return branches_[id]; }
  const Branch& operator[](NodeId id) const { return branches_[id]; }

  // kNoNode if no draw has gone there, as for the children of kNoNode.
  NodeId child(NodeId parent, std::uint32_t token) const {
    return parent == kNoNode ? kNoNode : link_to(*this, parent, token);
  }

  NodeId find_or_add_child(NodeId parent, std::uint32_t token) {
    if (const NodeId known = child(parent, token); known != kNoNode) return known;
    if (branches_.size() == kNoNode)
      throw std::length_error("a sampler holds at most 2**32 - 1 prefixes");
    branches_.push_back({token});
    return link_to(*this, parent, token) = static_cast<NodeId>(branches_.size() - 1);
  }

  template <class Visit>
  void for_children(NodeId parent, const Visit& visit) const {
    if (parent != kNoNode) for_siblings(branches_[parent].first_child, visit);
  }

  // Whether all that starts with these tokens has been drawn. Their ancestors' shares cannot tell,
  // as a prefix may be forced through a token of probability 0.
  bool is_exhausted(std::span<const std::uint32_t> prefix = {}) const {
    NodeId id = kRoot;
    for (const std::uint32_t token : prefix) {
      if (branches_[id].is_leaf) return true;
      if ((id = child(id, token)) == kNoNode) return false;
    }
    return branches_[id].log_share == -kInfinity;
  }

 private:
  template <class Tree>
  static auto link_to(Tree& tree, NodeId parent, std::uint32_t token)
      -> decltype((tree[parent].first_child)) {
    auto* link = &tree[parent].first_child;
    for (std::uint32_t bits = token; *link != kNoNode && tree[*link].token != token; bits >>= 1) {
      link = &tree[*link].siblings[bits & 1];
    }
    return *link;
  }

  template <class Visit>
  void for_siblings(NodeId id, const Visit& visit) const {
    for (; id != kNoNode; id = branches_[id].siblings[1]) {
      visit(branches_[id]);
      for_siblings(branches_[id].siblings[0], visit);
    }
  }

  Column<Branch> branches_;
};

}  // namespace sbs
