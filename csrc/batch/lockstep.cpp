#include "batch/lockstep.hpp"

#include <numeric>

#include "search/workspace.hpp"

namespace sbs {

void Lockstep::start(const Inputs& inputs, std::size_t begin, std::size_t end) {
  depth_ = 0;
  resize_rows(end - begin);
  bool needs_step = false;
  for (std::size_t row = 0; row < end - begin; ++row) {
    const Input input = inputs[begin + row];
    rows_.last[row] = input.start_token;
    rows_.inputs[row] = static_cast<std::int64_t>(begin + row);
    rows_.parents[row] = static_cast<std::int64_t>(row);
    needs_step |= input.needs_step();
  }
  if (!needs_step) resize_rows(0);
}

void Lockstep::write_tokens(GroupSpan groups, std::int64_t* out) const {
  Walker walker([out](std::size_t place, const Node& node) { out[place] = node.token; });
  for (const auto& group : groups) {
    const Prefixes& prefixes = group->prefixes();
    for (std::uint32_t place = 0; place < prefixes.size(); ++place) {
      if (!prefixes.is_live(place)) continue;
      walker.add(group->history(), prefixes[place].path(), prefixes.row[place] * depth_);
    }
  }
}

void Lockstep::advance(GroupSpan groups, const Logits& logits, ThreadWorkspaces& workspaces,
                       Workspace& workspace, const StopFunction& stop) {
  find_running(groups);
  try {
    stop ? expand_until_settled(logits, workspaces, workspace, stop)
         : expand(running_, logits, workspaces, workspace);
  } catch (const InvalidRow& error) {
    throw std::invalid_argument(error.what() +
                                (", input " + std::to_string(rows_.inputs[error.row])) +
                                ", depth " + std::to_string(depth_));
  }
  commit();
  ++depth_;
}

void Lockstep::cut_off(GroupSpan groups) {
  find_running(groups);
  for (Group* group : running_) group->cut_off();
  commit();
}

void Lockstep::find_running(GroupSpan groups) {
  running_.clear();
  for (const auto& group : groups) {
    if (!group->beams().empty()) running_.push_back(group.get());
  }
}

void Lockstep::expand(std::span<Group* const> groups, const Logits& logits,
                      ThreadWorkspaces& workspaces, Workspace& workspace) {
  std::size_t threads = 1;
  if (groups.size() > 1) {
    const Group& first = *groups.front();
    const double each = first.nanoseconds_per_row(first.inputs().front(), logits);
    threads = workspaces.workers.threads_for(rows_.size() * each * groups.size() / running_.size());
    if (groups.size() < threads) threads = 1;  // each beam then spreads its own rows
  }
  workspaces.for_each(groups.size(), threads, workspace, [&](std::size_t i, Workspace& own) {
    groups[i]->expand(logits, workspaces, own);
  });
}

void Lockstep::expand_until_settled(const Logits& logits, ThreadWorkspaces& workspaces,
                                    Workspace& workspace, const StopFunction& stop) {
  std::vector<Group*> unsettled = running_;
  for (Group* group : unsettled) group->stop_answers().clear();
  while (!unsettled.empty()) {
    expand(unsettled, logits, workspaces, workspace);
    consult(stop, unsettled, depth_);
  }
}

void Lockstep::commit() {
  std::size_t count = 0;
  for (const Group* group : running_) count += group->next_row_count();
  if (count > kMaxRows) throw std::length_error("a step has at most 2**31 - 1 live rows");
  is_taken_.room_for(count + 1);
  movers_.room_for(count + 1);
  vacant_.room_for(count);
  resize_rows(count);
  for (Group* group : running_) group->commit();
  place_rows();
}

void Lockstep::resize_rows(std::size_t count) {
  const auto columns = {&rows_.last, &rows_.inputs, &rows_.parents};
  for (auto* column : columns) column->make_room(count);
  for (auto* column : columns) column->resize(count);
}

// A parent's first live child keeps its row where that still exists. The others fill the rows
// that no child kept, so no row is both copied from and copied to.
void Lockstep::place_rows() noexcept {
  const auto count = static_cast<std::uint32_t>(rows_.size());
  // Which prefixes move cannot be predicted, so no loop branches on it.
  std::uint8_t* is_taken = is_taken_.data();
  std::fill_n(is_taken, count, false);
  is_taken[count] = true;
  std::uint32_t** const movers = movers_.data();
  std::size_t moving = 0;
  for (const Group* group : running_) {
    const PrefixColumns prefixes = group->prefixes();
    for (std::uint32_t place = 0, end = group->prefixes().size(); place < end; ++place) {
      if (prefixes.status[place] != Status::live) continue;
      movers[moving] = &prefixes.row[place];
      moving += std::exchange(is_taken[std::min(prefixes.row[place], count)], true);
    }
  }
  std::uint32_t* vacant = vacant_.data();
  for (std::uint32_t row = 0, found = 0; found < moving; found += !is_taken[row++])
    vacant[found] = row;
  std::int64_t* parents = rows_.parents.begin();
  std::iota(parents, parents + count, 0);
  for (std::size_t i = 0; i < moving; ++i)
    parents[vacant[i]] = std::exchange(*movers[i], vacant[i]);
  for (const Group* group : running_) describe_rows(*group);
}

void Lockstep::describe_rows(const Group& group) noexcept {
  std::int64_t *last = rows_.last.begin(), *inputs = rows_.inputs.begin();
  const PrefixColumns prefixes = group.prefixes();
  const Node* nodes = &group.history()[0];
  const std::size_t first_input = group.first_input();
  for (const Beam beam : group.beams()) {
    for (std::uint32_t place = beam.begin; place < beam.end; ++place) {
      if (prefixes.status[place] != Status::live) continue;
      last[prefixes.row[place]] = nodes[prefixes.node[place]].token;
      inputs[prefixes.row[place]] = static_cast<std::int64_t>(first_input + beam.input);
    }
  }
}

}  // namespace sbs
