#include "constraints/trie_view.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "rows/sorter.hpp"

namespace sbs {
namespace {

// Sorts nodes that each carry a number, highest first, and drops the repeats.
void sort_distinct(std::vector<Ranked>& nodes, Sorter& sorter) {
  if (!std::ranges::is_sorted(nodes, std::greater{}, &Ranked::value))
    sorter.sort(nodes, nodes.size());
  nodes.erase(std::ranges::unique(nodes, {}, &Ranked::value).begin(), nodes.end());
}

}  // namespace

TrieView::TrieView(std::shared_ptr<const Trie> base)
    : base_(std::move(base)), leaves_by_length_(base_->leaves_by_length()) {}

// From the deepest leaves up, a node goes once all its children have.
TrieView TrieView::without(const Queries& queries) const {
  const Trie::Paths paths = base_->walk(queries);
  TrieView view = *this;
  std::vector<std::vector<Ranked>> going(depth() + 1);  // by length: a node, and a path through it
  for (std::uint32_t number = 0; number < queries.size(); ++number) {
    const std::span<const Node> path = paths[number];
    if (holds(path)) going[path.size()].push_back({static_cast<double>(path.back()), number});
  }
  Sorter sorter;
  std::vector<Node> removed;
  for (std::size_t length = depth(); length > 0; --length) {
    std::vector<Ranked>& nodes = going[length];
    const auto parent_of = [&](const Ranked& node) {
      return length > 1 ? paths[node.index][length - 2] : Trie::kRoot;
    };
    sort_distinct(nodes, sorter);
    for (std::size_t i = 0, siblings = 1; i < nodes.size(); ++i, ++siblings) {
      removed.push_back(static_cast<Node>(nodes[i].value));
      view.leaves_by_length_[length] -= paths[nodes[i].index].size() == length;
      const Node parent = parent_of(nodes[i]);
      if (i + 1 < nodes.size() && parent_of(nodes[i + 1]) == parent) continue;
      if (std::exchange(siblings, 0) == children(parent).size() && length > 1) {
        going[length - 1].push_back({static_cast<double>(parent), nodes[i].index});
      } else {
        view.may_have_gaps_[parent % kFilterBits] = true;
      }
    }
  }
  view.removed_.resize(removed_.size() + removed.size());
  std::merge(removed_.begin(), removed_.end(), removed.rbegin(), removed.rend(),
             view.removed_.begin());
  while (view.depth() > 0 && view.leaves_by_length_.back() == 0) view.leaves_by_length_.pop_back();
  return view;
}

std::size_t TrieView::sequence_count() const {
  return std::reduce(leaves_by_length_.begin(), leaves_by_length_.end());
}

std::uint32_t TrieView::Children::gaps_before(std::uint32_t index) const {
  return count_leading(gaps_.size(),
                       [&](std::uint32_t i) { return gaps_[i] - i <= first_ + index; });
}

std::span<const Trie::Node> TrieView::removed_among(Node first, std::uint32_t count) const {
  const auto below = [](std::span<const Node> nodes, Node bound) {
    return count_leading(nodes.size(), [&](std::uint32_t i) { return nodes[i] < bound; });
  };
  const auto rest = std::span(removed_).subspan(below(removed_, first));
  return rest.first(below(rest.first(std::min<std::size_t>(rest.size(), count)), first + count));
}

bool TrieView::holds(std::span<const Node> path) const {
  return !path.empty() && !std::ranges::binary_search(removed_, path.back());
}

std::uint32_t TrieView::find(Node node, std::uint32_t token) const {
  const Children all = children(node);
  const std::uint32_t index = base_->find(node, token);
  const auto gap = std::ranges::lower_bound(all.gaps_, all.first_ + index);
  if (gap != all.gaps_.end() && *gap == all.first_ + index) return all.size();
  return index - static_cast<std::uint32_t>(gap - all.gaps_.begin());
}

bool TrieView::has_prefix(std::span<const std::uint32_t> tokens) const {
  for (Node node = Trie::kRoot; const std::uint32_t token : tokens) {
    const std::uint32_t index = find(node, token);
    if (index == children(node).size()) return false;
    node = children(node)[index];
  }
  return true;
}

Values TrieView::gather(Node node, Values row, Buffer<double>& memory) const {
  const Children all = children(node);
  auto* const out = reinterpret_cast<std::byte*>(memory.room_for(all.size()));
  std::byte* next = out;
  Node begin = all.first_;
  for (const Node gap : all.gaps_) {
    base_->gather(begin, gap - begin, row, next);
    next += (gap - begin) * item_size(row.dtype);
    begin = gap + 1;
  }
  base_->gather(begin, all.first_ + all.count_ - begin, row, next);
  return {out, all.size(), row.dtype};
}

void TrieView::locate(const Queries& queries, std::int64_t* positions) const {
  const Trie::Paths paths = base_->walk(queries);
  for (std::size_t number = 0; number < queries.size(); ++number) {
    const std::span<const Node> path = paths[number];
    positions[number] = holds(path) ? std::int64_t{base_->position(path.back())} : -1;
  }
}

Sequences TrieView::list(std::span<const std::uint32_t> after, std::size_t most) const {
  struct Fork {
    Children children;
    std::uint32_t next;
  };
  std::vector<Fork> forks = {{children(Trie::kRoot), 0}};
  for (Node node = Trie::kRoot; const std::uint32_t token : after) {
    Fork& fork = forks.back();
    fork.next = find(node, token);
    if (fork.next == fork.children.size()) throw std::invalid_argument("no such sequence");
    node = fork.children[fork.next++];
    forks.push_back({children(node), 0});
  }
  Sequences listed;
  while (!forks.empty() && listed.starts.size() <= most) {
    if (Fork& fork = forks.back(); fork.next == fork.children.size()) {
      forks.pop_back();
    } else if (const Children below = children(fork.children[fork.next++]); below.size() > 0) {
      forks.push_back({below, 0});
    } else {
      for (const Fork& each : forks)
        listed.tokens.push_back(base_->token(each.children[each.next - 1]));
      listed.starts.push_back(std::ssize(listed.tokens));
    }
  }
  return listed;
}

Sequences TrieView::list_removed() const {
  Sequences listed;
  for (Node node : removed_) {
    if (base_->child_count(node) > 0) continue;
    for (; node != Trie::kRoot; node = base_->parent(node))
      listed.tokens.push_back(base_->token(node));
    std::reverse(listed.tokens.begin() + listed.starts.back(), listed.tokens.end());
    listed.starts.push_back(std::ssize(listed.tokens));
  }
  return listed;
}

}  // namespace sbs
