// The prefixes that have been in a beam, as trees of parent links: one for each input.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include "base/column.hpp"

namespace sbs {

using NodeId = std::uint32_t;
inline constexpr NodeId kNoNode = 0xffffffff;

struct Node {
  double token_log_prob;
  NodeId parent;       // none for a root
  std::int32_t token;  // a root has the start token
};

// A prefix, as its last node and the number of its tokens.
struct Path {
  NodeId end;
  std::uint32_t length;
};

class History {
 public:
  std::size_t size() const { return nodes_.size(); }
  const Node& operator[](NodeId id) const { return nodes_[id]; }

  // Says how many more nodes there will be if no sequence ends early.
  void expect(std::size_t nodes) { expected_ = std::min<std::size_t>(expected_ + nodes, kNoNode); }

  NodeId add(const Node& node) {
    *append(1) = node;
    return static_cast<NodeId>(nodes_.size() - 1);
  }

  // Adds nodes for the caller to write.
  Node* append(std::size_t count) {
    const std::size_t size = nodes_.size();
    if (size + count > nodes_.capacity()) [[unlikely]]
      grow(size + count);
    nodes_.resize(size + count);
    return nodes_.begin() + size;
  }

  void reserve(std::size_t size) { nodes_.reserve(size); }
  void truncate(std::size_t size) { nodes_.resize(size); }

  // The siblings at which two paths of one tree part, or one node twice if a path holds the other.
  std::pair<NodeId, NodeId> parting(Path a, Path b) const {
    for (; a.length > b.length; --a.length) a.end = nodes_[a.end].parent;
    for (; b.length > a.length; --b.length) b.end = nodes_[b.end].parent;
    while (nodes_[a.end].parent != nodes_[b.end].parent) {
      a.end = nodes_[a.end].parent;
      b.end = nodes_[b.end].parent;
    }
    return {a.end, b.end};
  }

  // Drops the nodes that lead to none of the ends, and renumbers the others in the same order.
  // `for_ends(visit)` calls `visit` with a reference to each end.
  template <class ForEnds>
  void keep_paths_to(const ForEnds& for_ends) {
    std::vector<NodeId> moved(nodes_.size(), kNoNode);
    for_ends([&](NodeId id) {
      for (; id != kNoNode && moved[id] == kNoNode; id = nodes_[id].parent) moved[id] = id;
    });
    NodeId kept = 0;
    for (NodeId id = 0; id < moved.size(); ++id) {
      if (moved[id] == kNoNode) continue;
      Node node = nodes_[id];
      if (node.parent != kNoNode) node.parent = moved[node.parent];
      nodes_[moved[id] = kept++] = node;
    }
    nodes_.resize(kept);
    for_ends([&](NodeId& id) { id = moved[id]; });
  }

 private:
  // Every move touches fresh pages, which costs a tenth of a small search, so grow in long strides.
  [[gnu::noinline]] void grow(std::size_t size) {
    if (size > kNoNode) throw std::length_error("a search holds at most 2**32 - 1 prefixes");
    std::size_t capacity = std::max<std::size_t>(size * (size < 1 << 20 ? 8 : 2), 64);
    if (size <= expected_)
      capacity = std::min(capacity, std::max(expected_, nodes_.size() * 3 / 2));
    nodes_.reserve(std::min<std::size_t>(capacity, kNoNode));
  }

  std::size_t expected_ = 0;
  Column<Node> nodes_;  // a parent comes before its children
};

// Walks paths back to their roots, several at a time so that their cache misses overlap.
// `visit(place, node)` gets each node but the root; a path's first token has the place given to
// `add`, and the others follow it.
template <class Visit>
class Walker {
 public:
  explicit Walker(const Visit& visit) : visit_(visit) {}
  ~Walker() { walk(); }

  void add(const History& history, Path path, std::size_t place) {
    walks_[count_++] = {&history[0], place, path};
    if (count_ == kTogether) walk();
  }

 private:
  static constexpr std::size_t kTogether = 32;

  struct Walk {
    const Node* nodes;
    std::size_t place;
    Path left;
  };

  void walk() {
    for (bool moved = true; std::exchange(moved, false);) {
      for (auto& [nodes, place, left] : std::span(walks_, count_)) {
        if (left.length == 0) continue;
        const Node& node = nodes[left.end];
        left.end = node.parent;
        visit_(place + --left.length, node);
        moved = true;
      }
    }
    count_ = 0;
  }

  const Visit visit_;
  Walk walks_[kTogether];
  std::size_t count_ = 0;
};

}  // namespace sbs
