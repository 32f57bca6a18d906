// Every prefix that has been in one input's beam, as a tree of parent links.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

namespace sbs {

using NodeId = std::uint32_t;
inline constexpr NodeId kRoot = 0, kNoNode = 0xffffffff;

struct Node {
  double token_log_prob;
  NodeId parent;
  std::uint32_t token;
  std::uint32_t draw;  // how many siblings came before it
  std::uint32_t length;
};

class History {
 public:
  // `expected` is how many nodes there will be if no sequence ends early.
  explicit History(std::size_t expected = 0) : expected_(expected) { add({0, kNoNode, 0, 0, 0}); }

  std::size_t size() const { return nodes_.size(); }
  const Node& operator[](NodeId id) const { return nodes_[id]; }

  NodeId add(const Node& node) {
    if (nodes_.size() == nodes_.capacity()) [[unlikely]]
      grow();
    nodes_.push_back(node);
    return static_cast<NodeId>(nodes_.size() - 1);
  }

  void reserve(std::size_t size) { nodes_.reserve(size); }
  void truncate(std::size_t size) { nodes_.resize(size); }

  // Whether a's draw numbers are lexicographically lower than b's. Unlike the order of rows, this
  // does not depend on k, so breaking ties by it keeps a sample nested in every larger one.
  bool drawn_before(NodeId a, NodeId b) const {
    const bool longer = nodes_[a].length > nodes_[b].length;
    while (nodes_[a].length > nodes_[b].length) a = nodes_[a].parent;
    while (nodes_[b].length > nodes_[a].length) b = nodes_[b].parent;
    if (a == b) return longer;
    while (nodes_[a].parent != nodes_[b].parent) {
      a = nodes_[a].parent;
      b = nodes_[b].parent;
    }
    return nodes_[a].draw < nodes_[b].draw;
  }

  // For each node, whether it is one of `ends` or leads to one. `ends` yields things with a node.
  template <class Ends>
  std::vector<bool> paths_to(Ends&& ends) const {
    std::vector<bool> on_path(nodes_.size());
    for (const auto& end : ends) {
      for (NodeId id = end.node; id != kNoNode && !on_path[id]; id = nodes_[id].parent) {
        on_path[id] = true;
      }
    }
    return on_path;
  }

 private:
  // Every move touches fresh pages, which costs a tenth of a small search, so grow in long strides.
  void grow() {
    const std::size_t size = nodes_.size();
    if (size >= kNoNode)
      throw std::length_error("one input's search holds at most 2**32 - 1 prefixes");
    std::size_t capacity = std::max<std::size_t>(size * (size < 1 << 20 ? 8 : 2), 64);
    if (size < expected_) capacity = std::min(capacity, expected_);
    nodes_.reserve(std::min<std::size_t>(capacity, kNoNode));
  }

  std::size_t expected_;
  std::vector<Node> nodes_;  // a parent comes before its children
};

struct Path {
  const History* history;
  NodeId end;
};

// Calls `visit(i, node)` for each node of `path_of(i)` but the root, for i below `count`.
template <class PathOf, class Visit>
void walk_paths(std::size_t count, const PathOf& path_of, const Visit& visit) {
  constexpr std::size_t kTogether = 8;  // so that the cache misses of the walks overlap
  for (std::size_t begin = 0; begin < count; begin += kTogether) {
    const std::size_t walks = std::min(kTogether, count - begin);
    Path paths[kTogether];
    for (std::size_t i = 0; i < walks; ++i) paths[i] = path_of(begin + i);
    for (bool moved = true; std::exchange(moved, false);) {
      for (std::size_t i = 0; i < walks; ++i) {
        if (paths[i].end == kRoot) continue;
        const Node& node = (*paths[i].history)[paths[i].end];
        paths[i].end = node.parent;
        visit(begin + i, node);
        moved = true;
      }
    }
  }
}

}  // namespace sbs
