#include "search/sieve.hpp"

namespace sbs {
namespace {

constexpr float kNoBar = -std::numeric_limits<float>::infinity();
constexpr std::size_t kMostRowsOfBeam = 1 << 20;  // so that floats count their columns exactly

// Scoring a few children in vain is cheaper than looking for a tighter bar.
std::size_t comfortable(std::size_t least) { return least + least / 8 + 3; }

}  // namespace

void Sieve::scan(const Group& group, const Logits& logits, bool normalize) {
  parents_ = &group.prefixes();
  logits_ = &logits;
  normalize_ = normalize;
  const Logits matrix = logits;
  const PrefixColumns parents = *parents_;
  Entrant* entrant = entrants_.room_for(group.beams().size());
  ShortRow* rows = rows_.room_for(parents_->size());
  std::uint32_t* places = places_.room_for(parents_->size());
  std::size_t count = 0;
  for (const Beam beam : group.beams()) {
    const Rules& rules = *group.inputs()[beam.input].rules;
    const std::size_t begin = count;
    if (!rules.constraint && rules.softmax.is_moderate() &&
        beam.end - beam.begin <= kMostRowsOfBeam) {
      for (std::uint32_t place = beam.begin;
           place < beam.end && parents.status[place] == Status::live; ++place) {
        rows[count] = {matrix.row_of_matrix(parents.row[place]), &entrant->softmax, nullptr};
        places[count] = place;
        count += !matrix.is_done(parents.row[place]);
      }
    }
    *entrant++ = {begin, count, rules.softmax.with_floor(rules.masks.floor(matrix.first.dtype)),
                  rules.masks.judged_below()};
  }
  double *max = max_.room_for(count + kLine), *log_total = log_total_.room_for(count + kLine);
  float* gaps = gaps_.room_for(count * kLine);
  for (std::size_t first = 0; first < count; first += Streams::kMost) {
    kernels().short_rows.scan(rows + first, std::min(Streams::kMost, count - first),
                              {max + first, log_total + first, gaps + first * kLine});
  }
}

std::optional<Shortlist> Sieve::shortlist(std::size_t beam, std::size_t least, TopK& sorter) {
  const Entrant& entrant = entrants_[beam];
  const std::optional<Top> top = measure_rows(entrant);
  if (!top) return std::nullopt;
  const std::size_t count = entrant.end - entrant.begin;
  const SievedRows rows{&rows_[entrant.begin], &max_[entrant.begin], &gaps_[entrant.begin * kLine],
                        offsets_.data(), count};
  const float bar = find_bar(rows, least);
  // Each child that doubles put above `lowest` is above the loosened bar in floats.
  const float error = 1e-6f * -bar + 1e-30f + static_cast<float>(std::min(top->rounding, 1e30));
  const double lowest = bar == kNoBar ? -kInfinity : top->score + bar - error;
  const std::size_t most = std::min(6 * least + 64, count * rows.rows->logits.size);
  const std::size_t found =
      kernels().short_rows.sift(rows, bar - 3 * error, most, hit_rows_.room_for(count),
                                found_.room_for(most + kTile + kLine));
  if (found > most) return std::nullopt;
  return Shortlist{rank(entrant, found, lowest, sorter), bar == kNoBar};
}

// Sets each row's offset: the score of its best child, less the best of all.
[[gnu::always_inline]] inline std::optional<Sieve::Top> Sieve::measure_rows(
    const Entrant& entrant) {
  const std::size_t count = entrant.end - entrant.begin;
  double* bests = bests_.room_for(count);
  double top = -kInfinity;
  bool is_plain = true;
  for (std::size_t r = 0, row = entrant.begin; r < count; ++r, ++row) {
    const bool is_empty = log_total_[row] == -kInfinity;
    is_plain &= !std::isnan(log_total_[row]) &&
                ((max_[row] >= entrant.judged_below) | (max_[row] == -kInfinity));
    const double best =
        parents_->log_prob[places_[row]] + normalizer_of(row).log_prob(max_[row], entrant.softmax);
    top = std::max(top, bests[r] = is_empty ? -kInfinity : best);
  }
  if (!is_plain || !std::isfinite(top)) return std::nullopt;
  float* offsets = offsets_.room_for(count);
  for (std::size_t r = 0; r < count; ++r) offsets[r] = static_cast<float>(bests[r] - top);
  const double largest = std::abs(top) + std::abs(parents_->log_prob[places_[entrant.begin]]) +
                         std::abs(parents_->log_prob[places_[entrant.end - 1]]);
  return Top{top, 1e-14 * (largest + 10)};
}

// A bar that at least `least` columns reach, and seldom many more.
[[gnu::always_inline]] inline float Sieve::find_bar(const SievedRows& rows, std::size_t least) {
  constexpr int kMostTries = 14;
  const std::size_t most = comfortable(least), row_size = rows.rows->logits.size;
  if (rows.count * row_size <= most || rows.count * std::min(row_size, kLine) < least)
    return kNoBar;
  float low = kNoBar, high = 0, bar = last_bar_, stride = 0.25f;
  for (int tries = 0; tries < kMostTries; ++tries, stride *= 2) {
    const std::size_t count = kernels().short_rows.count_columns(rows, bar);
    (count >= least ? low : high) = bar;
    if (count >= least && count <= most) return last_bar_ = bar;
    // Near the top, each nat brings in about three times as many.
    const float aim = 0.5f * (least + most), reached = count + 0.5f;
    const float guess =
        bar + 1.8f * (reached - aim) / (reached + aim) * (low == kNoBar && tries > 1 ? stride : 1);
    bar = low < guess && guess < high && (tries < 3 || low == kNoBar) ? guess : low / 2 + high / 2;
  }
  return low;
}

[[gnu::always_inline]] inline std::span<const Choice> Sieve::rank(const Entrant& entrant,
                                                                  std::size_t found, double lowest,
                                                                  TopK& sorter) {
  Ranked* keys = keys_.room_for(found);
  Choice *unsorted = unsorted_.room_for(found), *sorted = sorted_.room_for(found);
  const double* log_probs = parents_->log_prob;
  std::uint32_t count = 0;
  for (const std::uint32_t item : std::span(found_.data(), found)) {
    const std::size_t row = entrant.begin + item / kTile;
    const std::uint32_t index = item % kTile, place = places_[row];
    const double log_prob = normalizer_of(row).log_prob(rows_[row].logits[index], entrant.softmax);
    const double score = log_probs[place] + log_prob;
    unsorted[count] = {score, log_prob, place, index};
    keys[count] = {score, count};
    count += score > lowest;
  }
  sorter.sort({keys, count}, count);
  bool has_tie = false;
  for (std::size_t i = 0; i < count; ++i) {
    sorted[i] = unsorted[keys[i].index];
    has_tie |= i > 0 && keys[i].value == keys[i - 1].value;
  }
  if (has_tie) order_ties({sorted, count});
  return {sorted, count};
}

// Siblings whose scores tie only by rounding go in the order of their logits.
void Sieve::order_ties(std::span<Choice> children) const {
  for (auto first = children.begin(), end = first; first < children.end(); first = end) {
    while (end < children.end() && end->score == first->score && end->parent == first->parent)
      ++end;
    const Values row = logits_->row(parents_->row[first->parent]);
    const auto logit = [&](const Choice& child) { return row[child.index]; };
    if (!std::ranges::is_sorted(first, end, std::greater{}, logit)) {
      std::ranges::stable_sort(first, end, std::greater{}, logit);
    }
  }
}

}  // namespace sbs
