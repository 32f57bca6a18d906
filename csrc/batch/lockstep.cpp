#include "batch/lockstep.hpp"

#include "search/workspace.hpp"

namespace sbs {
namespace {

constexpr auto is_live = [](const Prefix& prefix) { return prefix.live(); };

bool has_live(std::span<const Prefix> prefixes) { return std::ranges::any_of(prefixes, is_live); }

template <class T>
void reserve_amply(std::vector<T>& items, std::size_t count) {
  if (count > items.capacity()) items.reserve(count + count / 2);
}

}  // namespace

Lockstep::Lockstep(Beams beams, std::size_t first_input)
    : beams_(beams), first_input_(first_input) {
  for (std::uint32_t input = 0; input < beams.size(); ++input) {
    // Even an input that needs no step has its row, so that row i is input i at depth 0.
    rows_.push_back({beams[input]->input().start_token, input, input, kRoot});
    for (Prefix& root : beams[input]->prefixes()) root.row = input;
    if (has_live(beams[input]->prefixes())) active_.push_back(input);
  }
  if (done()) rows_.clear();
}

void Lockstep::write_tokens(std::int64_t* out) const {
  const std::size_t width = depth_;
  walk_paths(
      rows_.size(),
      [&](std::size_t i) { return Path{&beams_[rows_[i].input]->history(), rows_[i].node}; },
      [&](std::size_t i, const Node& node) { out[i * width + node.length - 1] = node.token; });
}

void Lockstep::advance(const Logits& logits, Team& team, Workspace& workspace) {
  expand(logits, team, workspace);
  std::size_t count = 0;
  for (const std::uint32_t input : active_) {
    count += std::ranges::count_if(beams_[input]->next_prefixes(), is_live);
  }
  if (count > kMostRows) throw std::length_error("a step has at most 2**31 - 1 live rows");
  reserve_amply(rows_, count);
  reserve_amply(movers_, count);

  for (const std::uint32_t input : active_) beams_[input]->commit();
  std::erase_if(active_, [&](std::uint32_t input) { return !has_live(beams_[input]->prefixes()); });
  place_rows(count);
  ++depth_;
}

void Lockstep::cut_off() {
  for (const std::uint32_t input : active_) beams_[input]->cut_off();
  for (const std::uint32_t input : active_) beams_[input]->commit();
  active_.clear();
  rows_.clear();
}

void Lockstep::expand(const Logits& logits, Team& team, Workspace& workspace) {
  std::size_t threads = 1;
  if (active_.size() > 1) {
    threads = team.workers.threads_for(rows_.size() * beams_[0]->nanoseconds_per_row(logits));
    if (active_.size() < threads) threads = 1;  // each beam then spreads its own rows
  }
  team.for_each(active_.size(), threads, workspace, [&](std::size_t i, Workspace& own) {
    try {
      beams_[active_[i]]->expand(logits, team, own);
    } catch (const InvalidRow& error) {
      throw std::invalid_argument(error.what() +
                                  (", input " + std::to_string(first_input_ + active_[i])) +
                                  ", depth " + std::to_string(depth_));
    }
  });
}

// A parent's first live child keeps its row where that still exists. The others fill the rows
// that no child kept, so no row is both copied from and copied to.
void Lockstep::place_rows(std::size_t count) noexcept {
  const auto seat = [&](std::uint32_t input, Prefix& prefix, std::uint32_t row) {
    rows_[row] = {prefix.last, input, prefix.row, prefix.node};
    prefix.row = row;
  };
  rows_.assign(count, Row{});
  movers_.clear();
  for (const std::uint32_t input : active_) {
    for (Prefix& prefix : beams_[input]->prefixes()) {
      if (!prefix.live()) continue;
      if (prefix.row < count && rows_[prefix.row].node == kNoNode) {
        seat(input, prefix, prefix.row);
      } else {
        movers_.emplace_back(input, &prefix);
      }
    }
  }
  std::uint32_t vacant = 0;
  for (const auto& [input, prefix] : movers_) {
    while (rows_[vacant].node != kNoNode) ++vacant;
    seat(input, *prefix, vacant);
  }
}

}  // namespace sbs
