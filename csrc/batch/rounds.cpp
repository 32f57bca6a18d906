#include "batch/rounds.hpp"

#include "search/resumed.hpp"

namespace sbs {

Rounds::Rounds(Inputs inputs) : inputs_(std::move(inputs)) {
  trees_.reserve(inputs_.size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) trees_.emplace_back(inputs_[i].seed);
}

Rounds::Rounds(Inputs inputs, const StoredDraws& draws) : inputs_(std::move(inputs)) {
  draws.check(inputs_.size());
  trees_.reserve(inputs_.size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) trees_.emplace_back(draws, i);
}

std::shared_ptr<Search> Rounds::start_round(const Counts& wanted, std::uint32_t largest) {
  round_.reset();
  std::vector<std::uint32_t> k(trees_.size());
  for (std::size_t i = 0; i < k.size(); ++i) {
    const std::size_t found = trees_[i].leaves().size();
    if (found >= wanted[i] || trees_[i].threshold_after(found) == -kInfinity) continue;
    k[i] = static_cast<std::uint32_t>(std::min<std::uint64_t>(wanted[i] - found, largest));
  }
  if (std::ranges::count(k, 0) == std::ssize(k)) return nullptr;
  const auto make_group = [trees = std::span(trees_)](const Group::Setting& setting) {
    return std::make_unique<ResumedGroup>(setting, trees);
  };
  return round_ = std::make_shared<Search>(inputs_.with_k(PerInput<std::uint32_t>(std::move(k))),
                                           make_group);
}

void Rounds::absorb_round() {
  const std::shared_ptr<Search> round = std::move(round_);
  if (!round || !round->done()) throw std::logic_error("no round is done");
  for (const auto& group : round->groups()) static_cast<const ResumedGroup&>(*group).hand_over();
}

std::vector<Outcome> Rounds::outcomes(const Counts& begin, const Counts& end) const {
  std::vector<Outcome> outcomes;
  outcomes.reserve(trees_.size());
  for (std::size_t i = 0; i < trees_.size(); ++i) {
    auto leaves = trees_[i].leaves();
    leaves = leaves.first(std::min<std::size_t>(end[i], leaves.size()));
    leaves = leaves.subspan(std::min<std::size_t>(begin[i], leaves.size()));
    outcomes.push_back({&trees_[i].history(), leaves, trees_[i].threshold_after(end[i])});
  }
  return outcomes;
}

std::vector<Outcome> Rounds::outcomes(const Lists& draws, const Counts& end,
                                      std::vector<Leaf>& room) const {
  std::vector<Outcome> chosen = outcomes(0, end);
  room.clear();
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    for (const std::size_t draw : draws.at(i)) {
      if (draw >= chosen[i].leaves.size()) throw std::invalid_argument("no such draw");
      room.push_back(chosen[i].leaves[draw]);
    }
  }
  for (std::size_t i = 0, first = 0; i < chosen.size(); first += draws[i++].size()) {
    chosen[i].leaves = std::span(room).subspan(first, draws[i].size());
  }
  return chosen;
}

bool Rounds::has_more_than(const Counts& counts) const {
  for (std::size_t i = 0; i < trees_.size(); ++i) {
    if (trees_[i].threshold_after(counts[i]) > -kInfinity) return true;
  }
  return false;
}

}  // namespace sbs
