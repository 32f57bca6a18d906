#include "tree/drawn_tree.hpp"

namespace sbs {
namespace {

static_assert(int(Status::finished) == 1 && int(Status::cut_off) == 2 && int(Status::dead_end) == 3,
              "saved samplers hold these numbers");

void require_intact(bool condition) {
  if (!condition) throw std::invalid_argument("the sampler's data is damaged");
}

// The rows of one input, which each of the columns must have.
template <class... Columns>
std::pair<std::size_t, std::size_t> rows_of(const std::vector<std::int64_t>& starts,
                                            std::size_t input, const Columns&... columns) {
  require_intact(input + 1 < starts.size());
  const std::int64_t begin = starts[input], end = starts[input + 1];
  require_intact(0 <= begin && begin <= end && ((end <= std::ssize(columns)) && ...));
  return {begin, end};
}

}  // namespace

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
  out.node_starts.push_back(std::ssize(out.parents));
  out.leaf_starts.push_back(std::ssize(out.leaf_nodes));
}

DrawnTree::DrawnTree(const StoredDraws& in, std::size_t input) : DrawnTree(0) {
  const auto [first, end] = rows_of(in.node_starts, input, in.parents, in.tokens,
                                    in.token_log_probs, in.next_gumbels, in.next_shares, in.closed);
  const auto [first_leaf, leaf_end] = rows_of(in.leaf_starts, input, in.leaf_nodes, in.endings,
                                              in.gumbels, in.log_probs, in.masses);
  require_intact(first < end);
  reserve(end - first, leaf_end - first_leaf);
  std::vector<std::uint32_t> lengths = {0};
  for (std::size_t row = first + 1; row < end; ++row) {
    const NodeId parent = in.parents[row];
    require_intact(parent < row - first && in.tokens[row] >= 0 &&
                   in.token_log_probs[row] < kInfinity);
    add_child(parent, {in.token_log_probs[row], parent, in.tokens[row]}, {});
    lengths.push_back(lengths[parent] + 1);
  }
  for (std::size_t row = end; row-- > first;) {
    require_intact(in.next_gumbels[row] < kInfinity);
    Branch& branch = branches_[row - first];
    branch.next_gumbel = in.next_gumbels[row];
    branch.next_share = in.next_shares[row];
    if (in.closed[row]) branch.first_child = kNoNode;
    refresh(static_cast<NodeId>(row - first));
  }
  for (std::size_t row = first_leaf; row < leaf_end; ++row) {
    const NodeId id = in.leaf_nodes[row];
    require_intact(id < lengths.size() && in.endings[row] >= 1 && in.endings[row] <= 3);
    leaves_.push_back(
        {in.gumbels[row], in.log_probs[row], id, lengths[id], Status(in.endings[row])});
    masses_.push_back(in.masses[row]);
  }
}

}  // namespace sbs
