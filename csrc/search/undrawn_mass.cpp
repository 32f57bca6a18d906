#include "search/undrawn_mass.hpp"

#include "search/workspace.hpp"

namespace sbs {

bool UndrawnMass::note_if_mostly_left(NodeId parent, std::span<const Child> chosen) {
  constexpr double kLogHalf = -0.7;
  double sum = 0;
  if (chosen.size() > 1) {
    for (const Child& child : chosen) sum += std::exp(child.logit);
  }
  if (sum > 0.5 || chosen.front().logit > kLogHalf) return false;
  parent_masses_[parent] = {kNaN, children_.size(), children_.size() + chosen.size()};
  for (const Child& child : chosen) children_.push_back(child);
  return true;
}

void UndrawnMass::note(const Prefix& parent, std::span<const Child> chosen,
                       const AdaptiveTree& tree, NodeId place, const Shaper& shaper,
                       Workspace& workspace, Workers& workers) {
  const Softmax& softmax = shaper.rules().softmax;
  Tiles& rest = workspace.tiles;
  const std::size_t begin = children_.size();
  double max;
  const auto set_aside = [&](const auto& child) {
    const std::uint32_t index = shaper.index_of(parent.state, child.token);
    if (index >= row_.values.size || row_.excluded.has(index)) return;
    const double logit = row_[index];
    row_.excluded.add(index, row_.values.size);
    max = logit < kInfinity ? std::max(max, logit) : kNaN;
    if (logit >= row_.floor) children_.push_back({logit, child.token});
  };
  const auto scan = [&] {
    children_.resize(begin);
    max = -kInfinity;
    tree.for_children(place, set_aside);
    std::ranges::for_each(chosen, set_aside);
    rest.scan(row_, row_.excluded, softmax.with_floor(row_.floor), workers);
    return max = rest.valid() ? std::max(max, rest.max()) : kNaN;
  };
  if (const char* fault =
          shaper.shape(parent, shaper.for_sampling(), row_, workspace.shaping, scan))
    throw InvalidRow(parent.row, fault);

  const auto scaled = [&](double logit) { return (logit - max) * softmax.inverse_temperature; };
  for (Child& child : std::span(children_).subspan(begin)) child.logit = scaled(child.logit);
  const double log_rest =
      rest.total() > 0 ? scaled(rest.max()) + kernels().short_rows.log(rest.total()) : -kInfinity;
  parent_masses_[parent.node] = {log_rest, begin, children_.size()};
}

double UndrawnMass::log_share(NodeId parent, const AdaptiveTree& tree, NodeId place) const {
  const auto [noted_rest, begin, end] = parent_masses_[parent];
  const std::span children(children_.begin() + begin, end - begin);
  const auto log_share_of = [&](const Child& child) {
    const NodeId id = tree.child(place, child.token);
    return id == kNoNode ? 0 : tree[id].log_share;
  };
  if (std::isnan(noted_rest)) {
    double drawn = 0;
    for (const Child& child : children) {
      if (const double left = log_share_of(child); left < 0)
        drawn -= std::exp(child.logit) * std::expm1(left);
    }
    return drawn > kRoundingOfSums<double> ? std::log1p(-drawn) : 0;
  }
  if (std::ranges::all_of(children, [&](const Child& child) { return log_share_of(child) == 0; }) &&
      !children.empty())
    return 0;  // as it is, to the last bit, far above the leaves
  double highest = noted_rest;
  for (const Child& child : children)
    highest = std::max(highest, child.logit + log_share_of(child));
  if (highest == -kInfinity) return highest;
  double all = std::exp(noted_rest), left = std::exp(noted_rest - highest);
  for (const Child& child : children) {
    all += std::exp(child.logit);
    left += std::exp(child.logit + log_share_of(child) - highest);
  }
  const double log_share = highest + std::log(left / all);
  return log_share < -kRoundingOfSums<double> ? log_share : 0;
}

}  // namespace sbs
