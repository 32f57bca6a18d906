#include "constraints/trie.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>

namespace sbs {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kPadding = 3;
constexpr std::size_t kMaxNodes = 0xffffffff;
constexpr std::uint32_t kHighestToken = 0x7ffffffe;

void require_intact_trie(bool condition) {
  if (!condition) throw std::invalid_argument("the trie's data is damaged");
}

// Collects a set of tokens. A bitmap spares sorting the repeats, for all but huge tokens.
class TokenSet {
 public:
  void add(std::uint32_t token) {
    if (token < 1 << 24) {
      if (token >= seen_.size()) seen_.resize(token + 1);
      if (seen_[token]) return;
      seen_[token] = true;
    }
    tokens_.push_back(token);
  }

  std::vector<std::uint32_t> sorted() && {
    std::ranges::sort(tokens_);
    return {tokens_.begin(), std::unique(tokens_.begin(), tokens_.end())};
  }

 private:
  std::vector<bool> seen_;
  std::vector<std::uint32_t> tokens_;
};

// Splits the sequences under each node by their next token, one depth at a time.
class Builder {
 public:
  Builder(std::span<const std::uint32_t> tokens, std::span<const std::int64_t> starts)
      : tokens_(tokens), starts_(starts), keys_(starts.size() - 1) {
    const int bits = std::bit_width(std::ranges::max(tokens) | 1);
    storage_.width = (bits + 7) / 8;
    for (std::size_t i = 0; i < keys_.size(); ++i) keys_[i] = i;
  }

  Trie::Storage build() && {
    add_node(0, {0, static_cast<std::uint32_t>(keys_.size())});
    for (std::size_t depth = 0; !next_level_.empty(); ++depth) {
      const std::vector<Range> level = std::move(next_level_);
      next_level_.clear();
      for (const Range& range : level) read_tokens(range, depth);
      for (const Range& range : level) split(range);
    }
    auto& first_child = storage_.first_child;
    first_child.erase(std::ranges::lower_bound(first_child, nodes_) + 1, first_child.end());
    first_child.shrink_to_fit();
    storage_.tokens.resize(storage_.tokens.size() + kPadding);
    storage_.tokens.shrink_to_fit();
    storage_.positions.shrink_to_fit();
    return std::move(storage_);
  }

 private:
  struct Range {
    std::uint32_t begin, end;
  };

  static std::uint32_t sequence_of(std::uint64_t key) { return static_cast<std::uint32_t>(key); }
  static bool has_ended(std::uint64_t key) { return key >> 32 == 0; }

  void read_tokens(const Range& range, std::size_t depth) {
    for (std::size_t i = range.begin; i < range.end; ++i) {
      const std::size_t sequence = sequence_of(keys_[i]);
      const std::int64_t at = starts_[sequence] + static_cast<std::int64_t>(depth);
      const std::uint64_t next = at < starts_[sequence + 1] ? tokens_[at] + std::uint64_t{1} : 0;
      keys_[i] = next << 32 | sequence;
    }
  }

  void split(const Range& range) {
    storage_.first_child.push_back(static_cast<Trie::Node>(nodes_));
    std::sort(keys_.begin() + range.begin, keys_.begin() + range.end);
    const std::uint64_t first = keys_[range.begin], last = keys_[range.end - 1];
    if (has_ended(last)) return storage_.positions.push_back(sequence_of(first));
    if (has_ended(first)) {
      throw std::invalid_argument(
          "sequence " + std::to_string(sequence_of(first)) + " is a prefix of sequence " +
          std::to_string(sequence_of(last)) +
          ", so no search could stop there; end every sequence with an end token");
    }
    for (std::uint32_t begin = range.begin, end = begin; begin < range.end; begin = end) {
      while (end < range.end && keys_[end] >> 32 == keys_[begin] >> 32) ++end;
      add_node(static_cast<std::uint32_t>(keys_[begin] >> 32) - 1, {begin, end});
    }
  }

  void add_node(std::uint32_t token, const Range& range) {
    if (++nodes_ > kMaxNodes) throw std::length_error("a trie holds at most 2**32 - 1 prefixes");
    for (std::size_t byte = 0; byte < storage_.width; ++byte) {
      storage_.tokens.push_back(static_cast<std::uint8_t>(token >> 8 * byte));
    }
    next_level_.push_back(range);
  }

  std::span<const std::uint32_t> tokens_;
  std::span<const std::int64_t> starts_;
  std::vector<std::uint64_t> keys_;  // (next token + 1, or 0 at the end) << 32 | sequence
  std::vector<Range> next_level_;    // of keys_, one for each node
  std::size_t nodes_ = 0;
  Trie::Storage storage_;
};

}  // namespace

Trie Trie::build(std::span<const std::uint32_t> tokens, std::span<const std::int64_t> starts) {
  require_intact_trie(starts.size() > 1 && starts.size() <= kMaxNodes && starts.front() == 0 &&
                      starts.back() == std::ssize(tokens) &&
                      std::ranges::adjacent_find(starts, std::greater_equal{}) == starts.end());
  return Trie(Builder(tokens, starts).build());
}

Trie::Trie(Storage storage) : storage_(std::move(storage)) {
  const auto& [first_child, tokens, width, positions] = storage_;
  require_intact_trie(
      width >= 1 && width <= 4 && first_child.size() > 1 && first_child.front() == 1 &&
      tokens.size() == first_child.back() * width + kPadding &&
      first_child.size() <= first_child.back() && std::ranges::is_sorted(first_child));
  for (std::size_t node = 0; node < first_child.size(); ++node) {
    require_intact_trie(first_child[node] > node);
  }
  token_mask_ = 0xffffffff >> 8 * (4 - width);
  survey();
  require_intact_trie(positions.size() ==
                      std::reduce(leaves_by_length_.begin(), leaves_by_length_.end()));
}

void Trie::survey() {
  const auto& first_child = storage_.first_child;
  TokenSet inner, last;
  for (std::size_t begin = 0, end = 1; end < first_child.back();) {
    std::uint32_t highest = 0;
    std::size_t& leaves = leaves_by_length_.emplace_back();
    for (Node parent = static_cast<Node>(begin); parent < end; ++parent) {
      for (std::uint32_t index = 0; index < child_count(parent); ++index) {
        const Node node = child(parent, index);
        require_intact_trie(token(node) <= kHighestToken &&
                            (index == 0 || token(node - 1) < token(node)));
        highest = std::max(highest, token(node));
        const bool is_leaf = child_count(node) == 0;
        (is_leaf ? last : inner).add(token(node));
        leaves += is_leaf;
        if (is_leaf && node + std::size_t{1} < first_child.size()) early_leaves_.push_back(node);
      }
    }
    highest_token_.push_back(highest);
    begin = end;
    end = first_child[std::min(end, first_child.size() - 1)];
  }
  early_leaves_.shrink_to_fit();
  inner_tokens_ = std::move(inner).sorted();
  last_tokens_ = std::move(last).sorted();
}

std::size_t Trie::byte_count() const {
  return storage_.tokens.size() + sizeof(Node) * (storage_.first_child.size() +
                                                  storage_.positions.size() + early_leaves_.size());
}

std::uint32_t Trie::find(Node node, std::uint32_t wanted) const {
  const std::uint32_t count = child_count(node);
  if (count == 0) return 0;
  const Node first = child(node, 0);
  if (wanted < count && token(first + wanted) == wanted) return wanted;  // as near a dense root
  const std::uint32_t index =
      count_leading(count - 1, [&](std::uint32_t i) { return token(first + i) < wanted; });
  return token(first + index) == wanted ? index : count;
}

Trie::Node Trie::parent(Node node) const {
  const auto& first = storage_.first_child;
  return static_cast<Node>(std::ranges::upper_bound(first, node) - first.begin() - 1);
}

std::uint32_t Trie::position(Node leaf) const {
  const std::size_t entries = storage_.first_child.size() - 1;
  return storage_.positions[leaf < entries ? std::ranges::lower_bound(early_leaves_, leaf) -
                                                 early_leaves_.begin()
                                           : early_leaves_.size() + leaf - entries];
}

// Many queries go down a level together, so that their cache misses overlap.
Trie::Paths Trie::walk(const Queries& queries) const {
  constexpr std::size_t kTogether = 128;
  struct Walk {
    std::size_t number;
    Node node;
  };
  const auto [tokens, starts] = queries;
  Paths paths{starts, allocate<Node>(tokens.size() + 1),
              std::vector<std::uint32_t>(queries.size())};
  Walk walks[kTogether];
  for (std::size_t first = 0; first < queries.size(); first += kTogether) {
    std::size_t count = std::min(kTogether, queries.size() - first);
    for (std::size_t i = 0; i < count; ++i) walks[i] = {first + i, kRoot};
    for (std::uint32_t depth = 0; count > 0; ++depth) {
      const std::span going(walks, std::exchange(count, 0));
      for (const Walk& walk : going) prefetch_children(walk.node);
      for (const auto [number, node] : going) {
        const std::int64_t at = starts[number] + depth, end = starts[number + 1];
        if (child_count(node) == 0) {
          const auto is_padding = [](std::int64_t token) { return token == -1; };
          if (std::ranges::all_of(tokens.subspan(at, end - at), is_padding))
            paths.lengths[number] = depth;
        } else if (at < end && tokens[at] >= 0 && tokens[at] <= kHighestToken) {
          const std::uint32_t index = find(node, static_cast<std::uint32_t>(tokens[at]));
          if (index < child_count(node))
            walks[count++] = {number, paths.nodes[at] = child(node, index)};
        }
      }
    }
  }
  return paths;
}

void Trie::check_end_tokens(std::span<const std::uint32_t> end_tokens) const {
  if (end_tokens.empty()) return;
  for (const std::uint32_t token : last_tokens_) {
    if (std::ranges::binary_search(end_tokens, token)) continue;
    throw std::invalid_argument("the constraint does not fit eos: a sequence ends with token " +
                                std::to_string(token) + ", but each must include its end token");
  }
  for (const std::uint32_t token : end_tokens) {
    if (!std::ranges::binary_search(inner_tokens_, token)) continue;
    throw std::invalid_argument(
        "the constraint does not fit eos: a sequence goes on after end token " +
        std::to_string(token));
  }
}

}  // namespace sbs
