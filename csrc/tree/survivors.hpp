#pragma once

#include "tree/prefixes.hpp"

namespace sbs {

// The nodes on the way to the leaves, less the root. Parents come first, and siblings in the order
// of their best leaves, which is that of their draws.
// It sets the `places` of those and of the root, which were kNoNode, to 0.
inline std::vector<NodeId> nodes_leading_to(const Outcome& round, std::span<NodeId> places) {
  const History& history = *round.history;
  std::vector<NodeId> nodes;
  for (const Leaf& leaf : round.leaves) {
    const std::size_t known = nodes.size();
    for (NodeId id = leaf.node; places[id] == kNoNode; id = history[id].parent) {
      places[id] = 0;
      if (history[id].parent == kNoNode) break;
      nodes.push_back(id);
    }
    std::reverse(nodes.begin() + known, nodes.end());
  }
  return nodes;
}

}  // namespace sbs
