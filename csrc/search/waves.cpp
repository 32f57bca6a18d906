#include "search/waves.hpp"

#include <ranges>

namespace sbs {
namespace {

// Settling costs time in proportion to k, and until then the bar is lower than it need be.
std::uint32_t newcomers_worth_settling(std::uint32_t k) { return std::max(k / 4, 1u); }

// Only a caller that keeps its own beam can have more than k parents.
std::uint32_t contenders_in(const Beam& beam, std::uint32_t k) {
  return std::min(beam.end - beam.begin, k + 1);
}

}  // namespace

bool Waves::suit(const Group& group, const Logits& logits) {
  if (logits.ragged || logits.first.size == 0) return false;
  return logits.first.size <= kTile ||
         group.inputs()[group.beams().front().input].rules->constraint;
}

void Waves::draw(const Group& group, const Logits& logits, Workers& workers, TopK& sorter,
                 ShapingScratch& shaping) {
  inputs_ = group.inputs();
  beams_ = group.beams();
  parents_ = &group.prefixes();
  logits_ = &logits;
  workers_ = &workers;
  sorter_ = &sorter;
  shaping_ = &shaping;
  plan();
  for (std::size_t count = 0; (count = start_streams(count)) > 0; count = take_children(count)) {
    kernels().short_rows.draw(streams_, count);
  }
}

std::optional<Waves::Drawn> Waves::drawn(std::size_t beam) {
  const Contest& contest = contests_[beam];
  if (contest.is_left_to_merge) return std::nullopt;
  if (contest.ranked < contest.count) settle(beam);
  return Drawn{{later_.begin() + contest.first, contest.count}, contest.bar, contest.has_dead_end};
}

void Waves::plan() {
  if (!owners_[0].holdings) {
    for (std::size_t lane = 0; lane < Streams::kMost; ++lane)
      owners_[lane].holdings = &holdings_[lane];
  }
  contests_.resize(beams_.size());
  first_.resize(parents_->size());
  const std::size_t row_size = logits_->first.size;
  std::size_t room = 0;
  truncates_ = false;
  for (std::size_t b = 0; b < beams_.size(); ++b) {
    const Input& input = input_of(b);
    const Rules& rules = *input.rules;
    const std::uint32_t parents = contenders_in(beams_[b], input.k);
    const std::uint32_t slack = newcomers_worth_settling(input.k);
    const bool is_short = rules.softmax.is_moderate() && (row_size <= kTile || rules.constraint);
    contests_[b] = {
        .bar = parents > input.k ? parents_->score[beams_[b].begin + input.k] : beams_[b].threshold,
        .first = room,
        .ranked = 0,
        .count = 0,
        .settle_at = std::max(input.k + 1 - parents, slack),
        .is_left_to_merge = !is_short,
        .has_dead_end = false,
        .softmax = rules.softmax.with_floor(rules.masks.floor(logits_->first.dtype))};
    if (is_short)
      room += std::min<std::size_t>(input.k + 1 + slack, parents * std::min(row_size, kTile));
    truncates_ |= rules.truncation.any();
  }
  later_.clear();
  later_.resize(room);
  next_beam_ = next_place_ = 0;
}

// Fills the lanes from `count` on, and returns how many are then in use.
std::size_t Waves::start_streams(std::size_t count) {
  const std::size_t running = count;
  while (count < Streams::kMost && next_beam_ < beams_.size()) {
    count = start_streams_of(next_beam_, count);
    next_beam_ += next_place_ == beams_[next_beam_].end;
  }
  if (truncates_) truncate(running, count);
  return count;
}

[[gnu::always_inline]] inline std::size_t Waves::start_streams_of(std::uint32_t beam,
                                                                  std::size_t count) {
  Contest& contest = contests_[beam];
  const Logits logits = *logits_;
  const Shaper shaper(*input_of(beam).rules, logits, *workers_);
  const std::uint32_t end = beams_[beam].end;
  const double bar = contest.bar;
  std::uint32_t place = next_place_;
  next_place_ = end;
  if (contest.is_left_to_merge) return count;
  for (; place < end && parents_->score[place] >= bar; ++place) {
    if (count == Streams::kMost) {
      next_place_ = place;
      break;
    }
    const Prefix parent = (*parents_)[place];
    if (!parent.live() || logits.is_done(parent.row)) continue;
    Holdings& holdings = *owners_[count].holdings;
    const ShapedRow row = shaper.row_of(parent, holdings.allowed, *shaping_);
    if (row.allowed.size > kTile || !row.bans_only_numbers()) [[unlikely]] {
      contest.is_left_to_merge = true;
      break;
    }
    streams_.rows[count] = {row.allowed, &contest.softmax, nullptr};
    if (!row.banned.empty()) {
      std::ranges::fill(holdings.taken, 0);
      for (const std::uint32_t index : row.banned) Taken::add(holdings.taken, index);
      streams_.rows[count].taken = holdings.taken;
    }
    streams_.noise[count] = parent.noise;
    streams_.draw[count] = 0;
    streams_.parent_log_prob[count] = parent.log_prob;
    streams_.bar[count] = bar;
    streams_.gumbel[count] = parent.score;
    owners_[count].beam = beam;
    owners_[count++].place = place;
  }
  return count;
}

void Waves::truncate(std::size_t begin, std::size_t end) {
  Cut cuts[Streams::kMost];
  const auto truncation_of = [&](std::size_t lane) -> const Truncation& {
    return input_of(owners_[lane].beam).rules->truncation;
  };
  for (std::size_t lane = begin; lane < end; ++lane) cuts[lane] = truncation_of(lane).to_cut();
  if (begin < end) kernels().short_rows.cut(streams_.rows + begin, end - begin, cuts + begin);
  for (std::size_t lane = begin; lane < end; ++lane) {
    ShortRow& row = streams_.rows[lane];
    Softmax& truncated = owners_[lane].holdings->truncated;
    truncated = truncation_of(lane).apply(cuts[lane], *row.softmax, row.logits.dtype);
    row.softmax = &truncated;
  }
}

// Moves the streams that go on to the first lanes, and returns their number.
std::size_t Waves::take_children(std::size_t count) {
  std::size_t kept = 0;
  for (std::size_t lane = 0; lane < count; ++lane) {
    if (take_child(lane)) move_stream(lane, kept++);
  }
  return kept;
}

// Returns whether the lane's stream goes on.
[[gnu::always_inline]] inline bool Waves::take_child(std::size_t lane) {
  const auto [beam, place, _] = owners_[lane];
  Contest& contest = contests_[beam];
  const ShortRow& row = streams_.rows[lane];
  const std::uint32_t index = streams_.index[lane];
  const Normalizer normalizer{streams_.max[lane], streams_.log_total[lane]};
  const double weight = streams_.weight_left[lane], gumbel = streams_.gumbel[lane];
  // The bound matters only if another thread is overwriting the logits.
  const bool has_child = weight > 0 && index < row.logits.size;
  if (streams_.draw[lane] == 0) {
    const Masks& masks = input_of(beam).rules->masks;
    if (!has_child || masks.needs_judging(normalizer.max, row.logits.dtype)) [[unlikely]] {
      const bool is_plain =
          weight == 0 && !row.taken && masks.is_settled(normalizer.max, row.logits.dtype);
      contest.is_left_to_merge |= !is_plain;
      contest.has_dead_end = true;
      first_[place].index = FirstChild::kNone;
      return false;
    }
    first_[place] = {normalizer.log_prob(row.logits[index], contest.softmax), index};
  } else {
    if (!has_child || !(gumbel >= contest.bar) || gumbel == -kInfinity) return false;
    const double log_prob = normalizer.log_prob(row.logits[index], contest.softmax);
    later_[contest.first + contest.count++] = {gumbel, log_prob, place, index};
    if (contest.count == contest.settle_at) settle(beam);
  }
  return !(streams_.lead[lane] < 0) && gumbel >= contest.bar &&
         streams_.draw[lane] + 1 < row.logits.size;
}

[[gnu::always_inline]] inline void Waves::move_stream(std::size_t from, std::size_t to) {
  std::swap(owners_[from], owners_[to]);
  std::uint16_t* taken = owners_[to].holdings->taken;
  if (!streams_.rows[from].taken) std::fill_n(taken, kLine, 0);
  Taken::add(taken, streams_.index[from]);
  streams_.rows[to] = {streams_.rows[from].logits, streams_.rows[from].softmax, taken};
  streams_.noise[to] = streams_.noise[from];
  streams_.draw[to] = streams_.draw[from] + 1;
  streams_.bar[to] = contests_[owners_[to].beam].bar;
  for (double* column :
       {streams_.parent_log_prob, streams_.gumbel, streams_.max, streams_.log_total}) {
    column[to] = column[from];
  }
}

// Ranks the later children, drops those beyond the best k + 1, and raises the bar.
void Waves::settle(std::size_t beam) {
  Contest& contest = contests_[beam];
  rank_newcomers(contest);
  const std::uint32_t k = input_of(beam).k, parents = contenders_in(beams_[beam], k);
  if (parents + contest.count > k) {
    const LaterChild* later = &later_[contest.first];
    const double* firsts = parents_->score + beams_[beam].begin;
    // Later child i is among the best k + 1 if it beats first child k - i.
    const auto numbers = std::views::iota(k + 1 - parents, std::min(contest.count, k + 1));
    const std::uint32_t count = *std::ranges::partition_point(
        numbers, [&](std::uint32_t i) { return later[i].gumbel > firsts[k - i]; });
    contest.bar = std::min(count > 0 ? later[count - 1].gumbel : kInfinity,
                           count <= k ? firsts[k - count] : kInfinity);
    contest.count = count;
  }
  contest.ranked = contest.count;
  contest.settle_at = contest.count + newcomers_worth_settling(k);
}

void Waves::rank_newcomers(Contest& contest) {
  constexpr std::size_t kFew = 6;
  LaterChild* later = &later_[contest.first];
  std::size_t ranked = contest.ranked, count = contest.count - ranked;
  if (count <= kFew) {
    for (; ranked < contest.count; ++ranked) {
      const LaterChild child = later[ranked];
      std::size_t i = ranked;
      for (; i > 0 && later[i - 1].gumbel < child.gumbel; --i) later[i] = later[i - 1];
      later[i] = child;
    }
    return;
  }
  keys_.resize(count);
  newcomers_.resize(count);
  for (std::uint32_t i = 0; i < count; ++i) keys_[i] = {later[ranked + i].gumbel, i};
  sorter_->sort(keys_, count);
  for (std::size_t i = 0; i < count; ++i) newcomers_[i] = later[ranked + keys_[i].index];
  while (ranked > 0 && count > 0) {  // from the back, and with no branch on the Gumbels
    const LaterChild* last[] = {&newcomers_[count - 1], &later[ranked - 1]};
    const bool is_old = last[1]->gumbel < last[0]->gumbel;
    later[ranked + count - 1] = *last[is_old];
    ranked -= is_old;
    count -= !is_old;
  }
  std::copy_n(newcomers_.begin(), count, later);
}

}  // namespace sbs
