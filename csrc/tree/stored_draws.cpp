#include <cmath>

#include "tree/drawn_tree.hpp"

namespace sbs {
namespace {

static_assert(int(Status::finished) == 1 && int(Status::cut_off) == 2 && int(Status::dead_end) == 3,
              "saved samplers hold these numbers");

void require_intact_draws(bool condition) {
  if (!condition) throw std::invalid_argument("the sampler's data is damaged");
}

template <class... Columns>
void check_starts(const std::vector<std::int64_t>& starts, std::size_t inputs,
                  const Columns&... columns) {
  require_intact_draws(starts.size() == inputs + 1 && starts.front() == 0 &&
                       std::ranges::is_sorted(starts) &&
                       ((starts.back() == std::ssize(columns)) && ...));
}

// Checks that one input's columns are a tree that rounds of search could have left. A model that
// changed between rounds may have left Gumbels out of order, and shares that do not add up.
class TreeCheck {
 public:
  TreeCheck(const StoredDraws& in, std::size_t input)
      : in_(in),
        first_(in.node_starts[input]),
        first_leaf_(in.leaf_starts[input]),
        leaf_end_(in.leaf_starts[input + 1]),
        nodes_(in.node_starts[input + 1] - first_) {}

  void run() {
    require_intact_draws(!nodes_.empty() && in_.parents[first_] == kNoNode &&
                         in_.tokens[first_] == -1);
    follow_edges();
    follow_leaves();
    for (std::size_t id = 0; id < nodes_.size(); ++id) check_node(nodes_[id], first_ + id);
  }

 private:
  static constexpr double kRounding = 1e-4;

  struct Facts {
    double log_prob = 0;
    bool has_children = false, is_leaf = false, is_sequence = false;
  };

  void follow_edges() {
    std::vector<std::pair<NodeId, std::int32_t>> edges;
    for (std::size_t id = 1; id < nodes_.size(); ++id) {
      const auto& [parent, token] =
          edges.emplace_back(in_.parents[first_ + id], in_.tokens[first_ + id]);
      const double log_prob = in_.token_log_probs[first_ + id];
      require_intact_draws(parent < id && token >= 0 && log_prob <= kRounding);
      nodes_[id].log_prob = nodes_[parent].log_prob + log_prob;
      nodes_[parent].has_children = true;
    }
    std::ranges::sort(edges);
    require_intact_draws(std::ranges::adjacent_find(edges) == edges.end());
  }

  // A dead end can be met again, when a token above what it had left is masked later.
  void follow_leaves() {
    for (std::size_t row = first_leaf_; row < leaf_end_; ++row) {
      const std::uint8_t ending = in_.endings[row];
      require_intact_draws(in_.leaf_nodes[row] < nodes_.size() && ending >= 1 && ending <= 3);
      Facts& node = nodes_[in_.leaf_nodes[row]];
      require_intact_draws(!node.is_sequence);
      node.is_leaf = true;
      node.is_sequence = Status(ending) != Status::dead_end;
      const double log_prob = in_.log_probs[row];
      require_intact_draws(log_prob < kInfinity && std::isfinite(in_.gumbels[row]) &&
                           std::isfinite(in_.masses[row]) && in_.masses[row] >= 0);
      require_intact_draws(!node.is_sequence ||
                           std::abs(log_prob - node.log_prob) <= kRounding * (1 - node.log_prob));
    }
  }

  void check_node(const Facts& node, std::size_t row) const {
    const double gumbel = in_.next_gumbels[row], share = in_.next_shares[row];
    require_intact_draws(gumbel < kInfinity && share >= 0 && share <= 1 + kRounding);
    require_intact_draws(node.is_leaf ? gumbel == -kInfinity && share == 0
                                      : node.has_children || row == first_);
    const bool may_be_closed = node.is_leaf && node.has_children;
    require_intact_draws(in_.closed[row] <= may_be_closed &&
                         in_.closed[row] >= (may_be_closed && node.is_sequence));
    if (in_.tokens[row] == static_cast<std::int32_t>(kForbidden))
      require_intact_draws(!node.has_children && !node.is_sequence);
  }

  const StoredDraws& in_;
  const std::size_t first_, first_leaf_, leaf_end_;
  std::vector<Facts> nodes_;
};

}  // namespace

void StoredDraws::check(std::size_t inputs) const {
  check_starts(node_starts, inputs, parents, tokens, token_log_probs, next_gumbels, next_shares,
               closed);
  check_starts(leaf_starts, inputs, leaf_nodes, endings, gumbels, log_probs, masses);
  require_intact_draws(changed.size() == inputs);
  for (std::size_t input = 0; input < inputs; ++input) TreeCheck(*this, input).run();
}

void DrawnTree::store(StoredDraws& out) const {
  for (NodeId id = 0; id < history_.size(); ++id) {
    out.parents.push_back(history_[id].parent);
    out.tokens.push_back(history_[id].token);
    out.token_log_probs.push_back(history_[id].token_log_prob);
    out.next_gumbels.push_back(next_gumbel(id));
    out.next_shares.push_back(next_share(id));
    out.closed.push_back(child_count(id) > 0 && first_child(id) == kNoNode);
  }
  for (const Leaf& leaf : leaves_) {
    out.leaf_nodes.push_back(leaf.node);
    out.endings.push_back(static_cast<std::uint8_t>(leaf.status));
    out.gumbels.push_back(leaf.score);
    out.log_probs.push_back(leaf.log_prob);
  }
  out.masses.insert(out.masses.end(), masses_.begin(), masses_.end());
  out.changed.push_back(has_changed_model_);
  out.node_starts.push_back(std::ssize(out.parents));
  out.leaf_starts.push_back(std::ssize(out.leaf_nodes));
}

DrawnTree::DrawnTree(const StoredDraws& in, std::size_t input) : DrawnTree(0) {
  const std::size_t first = in.node_starts[input], end = in.node_starts[input + 1];
  const std::size_t first_leaf = in.leaf_starts[input], leaf_end = in.leaf_starts[input + 1];
  reserve(end - first, leaf_end - first_leaf);
  std::vector<std::uint32_t> lengths = {0};
  for (std::size_t row = first + 1; row < end; ++row) {
    const NodeId parent = in.parents[row];
    add_child(parent, {in.token_log_probs[row], parent, in.tokens[row]}, {});
    lengths.push_back(lengths[parent] + 1);
  }
  for (std::size_t row = end; row-- > first;) {
    Branch& branch = branches_[row - first];
    branch.next_gumbel = in.next_gumbels[row];
    branch.next_share = in.next_shares[row];
    if (in.closed[row]) branch.first_child = kNoNode;
    refresh(static_cast<NodeId>(row - first));
  }
  for (std::size_t row = first_leaf; row < leaf_end; ++row) {
    const NodeId id = in.leaf_nodes[row];
    leaves_.push_back(
        {in.gumbels[row], in.log_probs[row], id, lengths[id], Status(in.endings[row])});
    masses_.push_back(in.masses[row]);
  }
  has_changed_model_ = in.changed[input];
}

}  // namespace sbs
