// A compact index of the allowed sequences.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "sampling/buffer.hpp"
#include "simd/values.hpp"

namespace sbs {

// Nodes are numbered breadth first from the root, 0, so a node's children are a range, sorted by
// token. A node costs one to four bytes for its token, and four more if it can have children.
class Trie {
 public:
  using Node = std::uint32_t;

  struct Storage {
    std::vector<Node> first_child;     // one past the last entry's node are only leaves
    std::vector<std::uint8_t> tokens;  // `width` bytes a node, little-endian, then 3 of padding
    std::size_t width;
  };

  // Sequence i is tokens[starts[i]] up to tokens[starts[i + 1]].
  static Trie build(std::span<const std::uint32_t> tokens, std::span<const std::int64_t> starts);

  // Checks the storage, which may come from a pickle.
  explicit Trie(Storage storage);

  const Storage& storage() const { return storage_; }
  std::size_t sequence_count() const { return sequence_count_; }
  std::size_t depth() const { return highest_token_.size(); }
  std::uint32_t highest_token(std::size_t depth) const { return highest_token_[depth]; }

  std::uint32_t child_count(Node node) const {
    const auto& first = storage_.first_child;
    return node + std::size_t{1} < first.size() ? first[node + 1] - first[node] : 0;
  }

  Node child(Node node, std::uint32_t index) const { return storage_.first_child[node] + index; }

  std::uint32_t token(Node node) const {
    std::uint32_t word;
    std::memcpy(&word, &storage_.tokens[node * storage_.width], sizeof word);
    return word & token_mask_;
  }

  // Which of the node's children has `token`; child_count(node) if none does.
  std::uint32_t find(Node node, std::uint32_t token) const;

  // The logits of the node's children, in their order.
  Values gather(Node node, Values row, Buffer<double>& memory) const;

  // Throws unless every sequence ends at its first end token.
  void check_end_tokens(std::span<const std::uint32_t> end_tokens) const;

 private:
  void survey();

  Storage storage_;
  std::uint32_t token_mask_ = 0;
  std::size_t sequence_count_ = 0;
  std::vector<std::uint32_t> highest_token_;               // by depth
  std::vector<std::uint32_t> inner_tokens_, last_tokens_;  // distinct and sorted
};

}  // namespace sbs
