// A trie less some of its sequences. It answers as a trie of the others would.
#pragma once

#include <bitset>
#include <memory>

#include "constraints/trie.hpp"

namespace sbs {

class TrieView {
 public:
  using Node = Trie::Node;

  explicit TrieView(std::shared_ptr<const Trie> base);

  TrieView without(const Queries&) const;

  const Trie& base() const { return *base_; }
  std::size_t sequence_count() const;
  std::size_t depth() const { return leaves_by_length_.size() - 1; }
  std::size_t byte_count() const { return base_->byte_count() + removed_.size() * sizeof(Node); }

  // A node's children that remain, and where they lie among the base's.
  class Children {
   public:
    std::uint32_t size() const { return count_ - static_cast<std::uint32_t>(gaps_.size()); }
    Node operator[](std::uint32_t index) const {
      return first_ + index + (gaps_.empty() ? 0 : gaps_before(index));
    }

   private:
    friend TrieView;
    std::uint32_t gaps_before(std::uint32_t index) const;

    Node first_;
    std::uint32_t count_;
    std::span<const Node> gaps_;
  };

  // Only the root of an empty view has none without being a leaf.
  Children children(Node node) const {
    Children all;
    all.count_ = base_->child_count(node);
    all.first_ = all.count_ > 0 ? base_->child(node, 0) : 0;
    if (may_have_gaps_[node % kFilterBits]) all.gaps_ = removed_among(all.first_, all.count_);
    return all;
  }

  // Which of the node's children has `token`; their number if none does.
  std::uint32_t find(Node node, std::uint32_t token) const;

  // Whether any sequence starts with these tokens.
  bool has_prefix(std::span<const std::uint32_t> tokens) const;

  // The logits of the node's children, in their order.
  Values gather(Node node, Values row, Buffer<double>& memory) const;

  // Each query's first position among the sequences that the base was built from, or -1.
  void locate(const Queries&, std::int64_t* positions) const;

  // In the order of their tokens, from the one that follows `after`, or the first if it is empty.
  Sequences list(std::span<const std::uint32_t> after, std::size_t most) const;
  Sequences list_removed() const;

 private:
  static constexpr std::size_t kFilterBits = 1 << 14;

  std::span<const Node> removed_among(Node first, std::uint32_t count) const;
  bool holds(std::span<const Node> path) const;

  std::shared_ptr<const Trie> base_;
  std::vector<Node> removed_;  // sorted: leaves, and the nodes that have no other beneath them
  std::vector<std::size_t> leaves_by_length_;
  std::bitset<kFilterBits> may_have_gaps_;  // spares most nodes a search of `removed_`
};

}  // namespace sbs
