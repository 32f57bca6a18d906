#include "tree/randomizer.hpp"

#include "simd/noise.hpp"

namespace sbs {

constexpr char kMovedOn[] = "another thread is using this randomizer";

Randomizer::Randomizer(State state) : state_(std::move(state)) {
  Column<Fork>& forks = state_.forks;
  if (forks.size() == 0) forks.push_back({0, 0, 0, 0, kNoNode, 0});
  bool is_intact = state_.current < forks.size() && forks[0].parent == kNoNode;
  for (NodeId id = 0; is_intact && id < forks.size(); ++id) {
    const Fork& fork = forks[id];
    is_intact = fork.first <= state_.log_left.size() &&
                fork.size <= state_.log_left.size() - fork.first &&
                (id == 0 || (fork.parent < id && fork.index < forks[fork.parent].size));
    if (id > 0) children_[key_of(fork.parent, fork.index)] = id;
  }
  if (!is_intact) throw std::invalid_argument("the randomizer's data is damaged");
}

double Randomizer::log_sum_of(Values row) {
  tiles_.scan(row, {}, workers_);
  return tiles_.max() + std::log(tiles_.total());
}

void Randomizer::set_probabilities(std::span<const double> probabilities) {
  if (!needs_probabilities()) throw std::logic_error(kMovedOn);
  const std::size_t first = state_.log_left.size(), size = probabilities.size();
  if (size >= kForbidden) throw std::length_error("a choice has at most 2**31 - 2 options");
  state_.log_left.make_room(first + size + kLine);
  double* const row = state_.log_left.end();
  kernels().map_log(probabilities.data(), size, row);
  const double log_total = log_sum_of({row, size, DType::float64});
  if (!std::isfinite(log_total)) {
    throw std::invalid_argument(
        std::ranges::any_of(probabilities, [](double each) { return each < 0; })
            ? "probabilities must not be negative; pass probabilities, not their logarithms"
            : "probabilities must be finite, and at least one must be above 0");
  }
  state_.log_left.resize(first + size);
  Fork& fork = state_.forks[state_.current];
  fork.log_total = log_total;
  fork.first = first;
  fork.size = static_cast<std::uint32_t>(size);
}

std::uint32_t Randomizer::choose() {
  if (is_exhausted() || needs_probabilities()) throw std::logic_error(kMovedOn);
  const Softmax softmax;
  const Values row = row_of(state_.forks[state_.current]);
  const Noise noise = Noise::of_root(Noise::spread(state_.seed, state_.choices));
  sampler_.row.reset(row, softmax.floor);
  sampler_.open(softmax, {}, scratch_, workers_);
  const std::uint32_t index =
      sampler_.draw([&](std::size_t level) { return noise.for_choice(0, level); }, scratch_);
  const std::uint64_t key = key_of(state_.current, index);
  auto child = children_.find(key);
  if (child == children_.end()) {
    if (state_.forks.size() == kNoNode)
      throw std::length_error("a randomizer holds at most 2**32 - 1 prefixes");
    state_.forks.push_back({row[index], 0, 0, 0, state_.current, index});
    child = children_.emplace(key, static_cast<NodeId>(state_.forks.size() - 1)).first;
  }
  state_.current = child->second;
  ++state_.choices;
  return index;
}

// Each share is summed afresh from what is left, since subtracting would cancel.
double Randomizer::complete() {
  const auto log_share_of = [&](const Fork& fork) {
    return std::min(log_sum_of(row_of(fork)) - fork.log_total, 0.0);
  };
  const Fork* fork = &state_.forks[state_.current];
  double log_prob = fork->size > 0 ? log_share_of(*fork) : 0, log_share = -kInfinity;
  for (; fork->parent != kNoNode; fork = &state_.forks[fork->parent]) {
    const Fork& parent = state_.forks[fork->parent];
    log_prob += fork->logit - parent.log_total;
    state_.log_left[parent.first + fork->index] = fork->logit + log_share;
    log_share = log_share_of(parent);
  }
  state_.log_share = log_share;
  state_.drawn += std::exp(log_prob);
  state_.current = 0;
  ++state_.sequences;
  return log_prob;
}

}  // namespace sbs
