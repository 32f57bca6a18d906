// A compact index of the allowed sequences.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "base/buffer.hpp"
#include "simd/values.hpp"

namespace sbs {

// Sequence i is tokens[starts[i]] up to tokens[starts[i + 1]].
struct Sequences {
  std::vector<std::uint32_t> tokens;
  std::vector<std::int64_t> starts = {0};
};

// Sequences to look up. They may hold any numbers, and -1 may pad their ends.
struct Queries {
  std::span<const std::int64_t> tokens, starts;

  std::size_t size() const { return starts.size() - 1; }
};

// How many of 0, 1, ... count - 1 pass a test that only some first ones do. It has no branch to
// mispredict, unlike std::partition_point.
template <class Test>
std::uint32_t count_leading(std::size_t count, const Test& test) {
  if (count == 0) return 0;
  std::uint32_t low = 0;
  for (auto left = static_cast<std::uint32_t>(count); left > 1; left -= left / 2) {
    low += -std::uint32_t{test(low + left / 2 - 1)} & left / 2;
  }
  return low + test(low);
}

// Nodes are numbered breadth first from the root, 0, so a node's children are a range, sorted by
// token. docs/formats.md describes the storage, which is saved as it is.
class Trie {
 public:
  using Node = std::uint32_t;
  static constexpr Node kRoot = 0;

  struct Storage {
    std::vector<Node> first_child;     // one past the last entry's node are only leaves
    std::vector<std::uint8_t> tokens;  // `width` bytes a node, little-endian, then 3 of padding
    std::size_t width;
    std::vector<std::uint32_t> positions;  // of each leaf's first occurrence, in the nodes' order
  };

  // For each query, the nodes on the way to its leaf; none if it is absent.
  struct Paths {
    std::span<const std::int64_t> starts;
    Memory<Node> nodes;
    std::vector<std::uint32_t> lengths;

    std::span<const Node> operator[](std::size_t i) const {
      return {nodes.get() + starts[i], lengths[i]};
    }
  };

  // Sequence i is tokens[starts[i]] up to tokens[starts[i + 1]].
  static Trie build(std::span<const std::uint32_t> tokens, std::span<const std::int64_t> starts);

  // Checks the storage, which may come from a file.
  explicit Trie(Storage storage);

  const Storage& storage() const { return storage_; }
  std::size_t byte_count() const;
  const std::vector<std::size_t>& leaves_by_length() const { return leaves_by_length_; }
  std::uint32_t highest_token(std::size_t depth) const { return highest_token_[depth]; }

  std::uint32_t child_count(Node node) const {
    const auto& first = storage_.first_child;
    return node + std::size_t{1} < first.size() ? first[node + 1] - first[node] : 0;
  }

  Node child(Node node, std::uint32_t index) const { return storage_.first_child[node] + index; }

  std::uint32_t token(Node node) const {
    return read(&storage_.tokens[node * storage_.width], token_mask_);
  }

  // Which of the node's children has `token`; child_count(node) if none does.
  std::uint32_t find(Node node, std::uint32_t token) const;

  void prefetch_children(Node node) const {
    if (node < storage_.first_child.size())
      __builtin_prefetch(&storage_.tokens[child(node, 0) * storage_.width]);
  }

  // Copies the logits of consecutive nodes' tokens.
  void gather(Node first, std::uint32_t count, Values row, void* out) const {
    const auto token_of = [bytes = &storage_.tokens[first * storage_.width], width = storage_.width,
                           mask = token_mask_](std::size_t i) {
      return read(bytes + i * width, mask);
    };
    row.gather(count, token_of, out);
  }

  Node parent(Node node) const;
  std::uint32_t position(Node leaf) const;
  Paths walk(const Queries&) const;

  // Throws unless every sequence ends at its first end token.
  void check_end_tokens(std::span<const std::uint32_t> end_tokens) const;

 private:
  static std::uint32_t read(const std::uint8_t* bytes, std::uint32_t mask) {
    std::uint32_t word;
    std::memcpy(&word, bytes, sizeof word);
    return word & mask;
  }

  void survey();

  Storage storage_;
  std::uint32_t token_mask_ = 0;
  std::vector<std::size_t> leaves_by_length_ = {0};
  std::vector<Node> early_leaves_;            // those that have an entry in `first_child`
  std::vector<std::uint32_t> highest_token_;  // by depth
  std::vector<std::uint32_t> inner_tokens_, last_tokens_;  // distinct and sorted
};

}  // namespace sbs
