#include "search/fast/short_row_sampler.hpp"

#include "search/workspace.hpp"

namespace sbs {

ShortRowSampler::ShortRowSampler() : firsts_{}, laters_{} {
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    firsts_.storage[lane] = &storage_[lane];
    laters_.storage[lane] = &storage_[kLanes + lane];
  }
}

bool ShortRowSampler::suits(const Group& group, const Logits& logits) {
  if (logits.ragged || logits.first.size == 0 || group.prefixes().size() == 1) return false;
  return logits.first.size <= kTile || group.inputs()[group.beams().front().input].rules->gathers();
}

void ShortRowSampler::draw(const Group& group, const Logits& logits, Workers& workers,
                           Workspace& workspace, Siblings* siblings) {
  logits_ = &logits;
  workers_ = &workers;
  shaping_ = &workspace.shaping;
  siblings_ = siblings;
  memory_.sorter = &workspace.sampling.top_k;
  plan(group);
  for (std::uint32_t beam = 0; beam < beams_.size(); ++beam) start_streams(beam);
  if (firsts_.size > 0) draw_first_children();
  while (laters_.size > 0) draw_later_children();
}

std::optional<Selection> ShortRowSampler::select(std::size_t beam, bool keeps_dead_ends) {
  BeamState& state = states_[beam];
  if (state.is_left_to_merge || (state.has_dead_end && !keeps_dead_ends)) return std::nullopt;
  return state.top_k.decide(memory_);
}

void ShortRowSampler::plan(const Group& group) {
  group_ = &group;
  beams_ = group.beams();
  parents_ = &group.prefixes();
  depth_ = group.depth();
  classified_below_ = -kInfinity;
  truncates_ = false;
  firsts_.size = laters_.size = 0;
  states_.room_for(beams_.size());
  const Values row = logits_->first;
  std::size_t room = 0;
  for (std::size_t number = 0; number < beams_.size(); ++number) {
    const Input& input = group.inputs()[beams_[number].input];
    const Rules& rules = *input.rules;
    const bool is_fit = rules.softmax.is_moderate() && (row.size <= kTile || rules.trie) &&
                        !rules.conditioned && (!siblings_ || siblings_->is_fresh[number]);
    BeamState& state = states_[number];
    state = {BeamTopK(beams_[number], input.k, *parents_, room), &rules,
             &rules.softmax_for(row.dtype), !is_fit, false};
    if (is_fit) room += state.top_k.room(std::min<std::size_t>(row.size, kTile));
    classified_below_ = std::max(classified_below_, rules.masks.classified_below());
    truncates_ |= rules.truncation.any();
  }
  memory_.make_room(*parents_, room);
  if (siblings_) siblings_->clear(parents_->size());
}

[[gnu::always_inline]] inline void ShortRowSampler::start_streams(std::uint32_t beam) {
  BeamState& state = states_[beam];
  // Local copies, since the compiler cannot tell that the loop's stores leave the originals alone.
  const Logits logits = *logits_;
  const PrefixColumns parents = *parents_;
  const Shaper shaper = group_->shaper(beams_[beam], *logits_, *workers_);
  const bool is_raw = shaper.leaves_rows_raw(depth_);
  const std::uint32_t end = beams_[beam].end;
  for (std::uint32_t place = beams_[beam].begin; place < end && !state.is_left_to_merge;) {
    const double cutoff = state.top_k.cutoff();
    if (parents.score[place] < cutoff) return;  // overtaken, like all that follow
    std::size_t lane = firsts_.size;
    for (; place < end && lane < kLanes; ++place) {
      const bool is_live = parents.status[place] == Status::live;
      if (!is_live || logits.is_done(parents.row[place])) {
        memory_.firsts[place] = {parents.score[place], 0, place,
                                 is_live ? Choice::kFinished : Choice::kLeaf};
        continue;
      }
      firsts_.rows[lane] = {logits.row_of_matrix(parents.row[place]), state.softmax, nullptr};
      if (!is_raw && !shape_row(shaper, place, lane)) {
        state.is_left_to_merge = true;
        break;
      }
      firsts_.noise[lane] = parents.noise[place];
      firsts_.parent_log_prob[lane] = parents.log_prob[place];
      firsts_.gumbel[lane] = parents.score[place];
      firsts_.cutoff[lane] = cutoff;
      firsts_.beams[lane] = beam;
      firsts_.places[lane++] = place;
    }
    firsts_.size = lane;
    if (lane == kLanes) draw_first_children();
  }
}

// Returns whether the row is fit for a lane.
[[gnu::noinline]] bool ShortRowSampler::shape_row(const Shaper& shaper, std::uint32_t place,
                                                  std::size_t lane) {
  ShapedRow& row = firsts_.storage[lane]->row;
  const bool is_filled = shaper.fill((*parents_)[place], shaper.for_sampling(), row, *shaping_);
  if (!is_filled || row.values.size == 0 || row.values.size > kTile) return false;
  // The lanes must have one dtype, and penalties are the same for every input.
  const bool is_penalized = shaper.rules().penalties != nullptr;
  if (is_penalized || !row.edits.empty()) row.flatten(shaping_->values);
  const DType raw = logits_->first.dtype;
  if (row.values.dtype != (is_penalized && raw != DType::float64 ? DType::float32 : raw))
    return false;
  if (row.floor != firsts_.rows[lane].softmax->floor) return false;
  firsts_.rows[lane].logits = row.values;
  firsts_.rows[lane].excluded = row.excluded.in_tile(0);
  return true;
}

void ShortRowSampler::truncate_rows() {
  Cut cuts[kLanes];
  const auto truncation_of = [&](std::size_t lane) -> const Truncation& {
    return states_[firsts_.beams[lane]].rules->truncation;
  };
  for (std::size_t lane = 0; lane < firsts_.size; ++lane) cuts[lane] = truncation_of(lane).to_cut();
  kernels().short_rows.cut(firsts_.rows, firsts_.size, cuts);
  for (std::size_t lane = 0; lane < firsts_.size; ++lane) {
    ShortRow& row = firsts_.rows[lane];
    Softmax& truncated = firsts_.storage[lane]->truncated;
    truncated = truncation_of(lane).apply(cuts[lane], *row.softmax, row.logits.dtype);
    row.softmax = &truncated;
  }
}

void ShortRowSampler::draw_first_children() {
  if (truncates_) truncate_rows();
  const std::size_t count = std::exchange(firsts_.size, 0);
  kernels().short_rows.draw_first(firsts_, count);
  Choice* firsts = memory_.firsts.data();
  const double classified_below = classified_below_;
  std::uint64_t eventful = 0;
  for (std::size_t lane = count; lane-- > 0;) {
    const std::uint32_t place = firsts_.places[lane];
    firsts[place] = {firsts_.gumbel[lane], firsts_.log_prob[lane], place, firsts_.index[lane]};
    eventful = 2 * eventful + (!(firsts_.lead[lane] < 0) | (firsts_.max[lane] < classified_below));
  }
  if (siblings_) eventful = ~std::uint64_t{0} >> (64 - count);
  for (; eventful; eventful &= eventful - 1) attend_to(std::countr_zero(eventful));
}

// For a first draw that found no child, or may have a rival, or whose masks may need classifying.
[[gnu::always_inline]] inline void ShortRowSampler::attend_to(std::size_t lane) {
  BeamState& state = states_[firsts_.beams[lane]];
  const ShortRow& row = firsts_.rows[lane];
  const Masks& masks = state.rules->masks;
  const double weight = firsts_.weight_left[lane], max = firsts_.max[lane];
  if (!(weight > 0) || masks.needs_classifying(max, row.logits.dtype)) [[unlikely]] {
    // A ban may hide the row's maximum.
    const bool is_dead_end =
        weight == 0 && !row.excluded && masks.is_settled(max, row.logits.dtype);
    (is_dead_end ? state.has_dead_end : state.is_left_to_merge) = true;
    memory_.firsts[firsts_.places[lane]].index = Choice::kDeadEnd;
    return;
  }
  if (row.logits.size == 1) return;
  while (laters_.size == kLanes) draw_later_children();
  go_on(firsts_, lane, 1);
}

void ShortRowSampler::draw_later_children() {
  const std::size_t count = std::exchange(laters_.size, 0);
  kernels().short_rows.draw_later(laters_, count);
  std::uint64_t going_on = 0;
  for (std::size_t lane = 0; lane < count; ++lane) {
    BeamTopK& top_k = states_[laters_.beams[lane]].top_k;
    const double gumbel = laters_.gumbel[lane], weight = laters_.weight_left[lane];
    if (siblings_ && weight > 0)
      siblings_->note(laters_.places[lane], gumbel, weight * std::exp(laters_.log_unit[lane]));
    if (!(weight > 0 && gumbel >= top_k.cutoff() && gumbel > -kInfinity)) continue;
    top_k.enter({gumbel, laters_.log_prob[lane], laters_.places[lane], laters_.index[lane]},
                memory_);
    const bool has_more = (siblings_ || !(laters_.lead[lane] < 0)) &
                          (laters_.draw[lane] + 1 < laters_.rows[lane].logits.size);
    going_on |= std::uint64_t{has_more} << lane;
  }
  for (; going_on; going_on &= going_on - 1) {
    const std::size_t lane = std::countr_zero(going_on);
    go_on(laters_, lane, laters_.draw[lane] + 1);
  }
}

// Puts a stream that has drawn this many children in the next lane of `laters_`.
[[gnu::always_inline]] inline void ShortRowSampler::go_on(StreamBatch& from, std::size_t lane,
                                                          std::uint64_t draws) {
  const double cutoff = states_[from.beams[lane]].top_k.cutoff();
  const std::size_t to = laters_.size;
  laters_.size += from.gumbel[lane] >= cutoff;
  std::uint16_t* excluded = from.storage[lane]->excluded;
  std::swap(from.storage[lane], laters_.storage[to]);
  if (const ExcludedLines earlier = from.rows[lane].excluded; !earlier) {
    std::fill_n(excluded, kLine, 0);
  } else if (earlier != excluded) {
    std::copy_n(earlier, kLine, excluded);
  }
  ExcludedBits::add(excluded, from.index[lane]);
  laters_.rows[to] = {from.rows[lane].logits, from.rows[lane].softmax, excluded};
  laters_.noise[to] = from.noise[lane];
  laters_.draw[to] = draws;
  laters_.parent_log_prob[to] = from.parent_log_prob[lane];
  laters_.cutoff[to] = cutoff;
  laters_.gumbel[to] = from.gumbel[lane];
  laters_.max[to] = from.max[lane];
  laters_.log_total[to] = from.log_total[lane];
  laters_.places[to] = from.places[lane];
  laters_.beams[to] = from.beams[lane];
}

}  // namespace sbs
