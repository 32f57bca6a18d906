#include "search/group.hpp"

#include "search/workspace.hpp"

namespace sbs {

void Group::reserve(std::size_t inputs, std::size_t prefixes) {
  constexpr std::size_t kMaxAhead = 1024;  // beyond that, memory follows the rows that exist
  inputs_.reserve(inputs);
  endings_.reserve(inputs);
  for (auto* beams : {&beams_, &next_beams_}) beams->reserve(inputs);
  for (auto* each : {&prefixes_, &next_}) each->reserve(std::min(prefixes, kMaxAhead));
}

void Group::add(const Input& input, std::uint32_t row) {
  const auto number = static_cast<std::uint32_t>(inputs_.size()), begin = prefixes_.size();
  history_.expect(1 + std::size_t{input.k} * input.max_length);
  Prefix root = root_of(input);
  root.row = row;
  if (input.max_length == 0)
    root.status = input.rules->conditioned ? Status::dead_end : Status::cut_off;
  root.node = history_.add({0, kNoNode, input.start_token});
  if (setting_.records_scores) scores_.push_back(root.score);
  depth_ = 0;
  inputs_.push_back(input);
  endings_.emplace_back();
  if (input.k > 0) prefixes_.push_back(root);
  if (input.needs_step()) {
    beams_.push_back({number, begin, begin + 1, -kInfinity});
  } else {
    retire(number, prefixes_, begin, -kInfinity);
  }
  mark_committed();
}

void Group::adopt(const Input& input, std::span<const Prefix> parents, std::size_t rows) {
  add(input, 0);
  const NodeId root = prefixes_.node[0];
  for (std::size_t row = 0; row < rows; ++row) history_.add({0, root, 0});
  prefixes_.resize(0);
  for (Prefix parent : parents) {
    parent.node = root + 1 + parent.row;
    parent.length = depth_ = 1;
    prefixes_.push_back(parent);
  }
  beams_.back().end = prefixes_.size();
  mark_committed();
}

void Group::expand(const Logits& logits, ThreadWorkspaces& workspaces, Workspace& workspace) {
  begin_next();
  for (const Beam& beam : beams_) {
    shaper(beam, logits, workspaces.workers).prepare(prefixes_, beam.begin, beam.end);
  }
  merge_beams(logits, workspaces, workspace);
}

void Group::cut_off() {
  begin_next();
  cut_off_beams();
}

// An earlier try at this step may have failed midway.
void Group::begin_next() {
  next_beams_.clear();
  next_.resize(0);
  history_.truncate(committed_nodes_);
  if (setting_.records_scores) scores_.resize(committed_nodes_);
  leaves_.resize(committed_leaves_);
  next_row_count_ = 0;
  // Waiting for the history to double, and for many steps, keeps the cost of a node constant.
  const std::size_t worthwhile =
      std::max({std::size_t{1} << 14, 2 * kept_nodes_, std::size_t{32} * prefixes_.size()});
  const std::size_t nodes = history_.size();
  if (nodes > worthwhile && 2 * abandoned_ > nodes && !setting_.records_scores) {
    free_abandoned_nodes();
  }
}

void Group::free_abandoned_nodes() {
  history_.keep_paths_to([&](const auto& visit) {
    for (NodeId& node : std::span(prefixes_.node, prefixes_.size())) visit(node);
    for (Leaf& leaf : leaves_) visit(leaf.node);
  });
  committed_nodes_ = kept_nodes_ = history_.size();
  abandoned_ = 0;
}

template <bool kHasNoise>
void Group::append(std::span<const Choice> choices, const Beam& beam, const Shaper& given) {
  const Input& input = inputs_[beam.input];
  // Local copies, since the compiler cannot tell that the loop's stores leave the originals alone.
  const Shaper shaper = given;
  const std::size_t begin = next_.size();
  const std::uint32_t length = depth_ + 1;
  const Status going_on = length == input.max_length ? Status::cut_off : Status::live;
  auto node = static_cast<NodeId>(history_.size());
  next_.resize(begin + choices.size());
  Node* nodes = history_.append(choices.size());
  const PrefixColumns parents = prefixes_, next = next_;
  std::size_t place = begin;
  for (const auto [score, token_log_prob, parent, index] : choices) {
    next.score[place] = score;
    next.row[place] = parents.row[parent];
    if (index < Choice::kLeaf) [[likely]] {
      const Edge edge = shaper.follow(parents.state[parent], index);
      *nodes++ = {token_log_prob, parents.node[parent], static_cast<std::int32_t>(edge.token)};
      next.log_prob[place] = kHasNoise ? parents.log_prob[parent] + token_log_prob : score;
      if constexpr (kHasNoise) next.noise[place] = parents.noise[parent].of_child(edge.token);
      next.node[place] = node++;
      next.length[place] = length;
      next.state[place] = edge.state;
      next.status[place] = edge.ends ? Status::finished : going_on;
    } else {
      next.log_prob[place] = parents.log_prob[parent];
      next.node[place] = parents.node[parent];
      next.length[place] = parents.length[parent];
      next.status[place] =
          index == Choice::kLeaf ? parents.status[parent] : Status(index - Choice::kLeaf);
    }
    ++place;
  }
  history_.truncate(node);
  if (input.rules->has_stops() || input.rules->conditioned) settle_endings(choices, beam, begin);
  if (!setting_.records_scores) return;
  for (const Choice& choice : choices) {
    if (choice.index < Choice::kLeaf) scores_.push_back(choice.score);
  }
}

template void Group::append<false>(std::span<const Choice>, const Beam&, const Shaper&);
template void Group::append<true>(std::span<const Choice>, const Beam&, const Shaper&);

// Applies the stops. In a conditioned search, what ends without being accepted is a dead end.
void Group::settle_endings(std::span<const Choice> choices, const Beam& beam, std::size_t begin) {
  const Rules& rules = *inputs_[beam.input].rules;
  const Status ended_early = rules.conditioned ? Status::dead_end : Status::finished;
  std::size_t no_guesses = 0;
  for (std::size_t place = begin; const Choice& choice : choices) {
    Status& status = next_.status[place];
    const std::uint32_t token = history_[next_.node[place++]].token;
    if (choice.index == Choice::kFinished) status = ended_early;
    if (choice.index == kForbidden) status = Status::dead_end;
    if (choice.index >= kForbidden || status == Status::finished) continue;
    if (stops(beam, choice.parent, token, no_guesses)) status = ended_early;
    if (status == Status::cut_off && rules.conditioned) status = Status::dead_end;
  }
}

bool Group::stops(const Beam& beam, std::uint32_t parent, std::uint32_t token,
                  std::size_t& guesses_left) {
  const Rules& rules = *inputs_[beam.input].rules;
  if (rules.has_stop_function)
    return stop_answers_.stops({beam.input, parent, token}, guesses_left);
  return rules.stop_sequences &&
         ends_with(rules.stop_sequences->base(), history_, prefixes_[parent].path(), token);
}

void Group::close(const Beam& beam, double threshold) {
  const std::uint32_t begin = next_beams_.empty() ? 0 : next_beams_.back().end, end = next_.size();
  const std::size_t live = std::count(next_.status + begin, next_.status + end, Status::live);
  if (live == 0) return retire(beam.input, next_, begin, threshold);
  next_beams_.push_back({beam.input, begin, end, threshold});
  next_row_count_ += live;
}

// Moves the prefixes from `begin` on to the leaves.
void Group::retire(std::uint32_t input, Prefixes& prefixes, std::uint32_t begin, double threshold) {
  const std::size_t first = leaves_.size();
  const std::uint32_t count = prefixes.size() - begin;
  leaves_.resize(first + count);
  for (std::uint32_t i = 0; i < count; ++i) leaves_[first + i] = prefixes[begin + i].leaf();
  endings_[input] = {first, count, threshold};
  prefixes.resize(begin);
}

void Group::commit() noexcept {
  std::swap(prefixes_, next_);
  beams_.swap(next_beams_);
  ++depth_;
  mark_committed();
}

void Group::mark_committed() noexcept {
  committed_nodes_ = history_.size();
  committed_leaves_ = leaves_.size();
}

Outcome Group::outcome(std::size_t input) const {
  const Ending& ending = endings_[input];
  return {&history_, {leaves_.begin() + ending.first_leaf, ending.leaves}, ending.threshold};
}

}  // namespace sbs
