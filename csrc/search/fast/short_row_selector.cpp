#include "search/fast/short_row_selector.hpp"

namespace sbs {
namespace {

constexpr float kNoCutoff = std::numeric_limits<float>::lowest();
constexpr std::size_t kMaxRowsOfBeam = 1 << 20;  // so that floats count their columns exactly

// How far a score in floats, less the top, can lie from the one in doubles.
double error_at(float score, double rounding) { return 1e-6 * -score + 1e-30 + rounding; }

}  // namespace

void ShortRowSelector::scan(const Group& group, const Logits& logits, bool normalize) {
  parents_ = &group.prefixes();
  logits_ = &logits;
  normalize_ = normalize;
  lanes_begin_ = lanes_end_ = 0;
  states_ = {state_memory_.room_for(group.beams().size()), group.beams().size()};
  // Local copies, since the compiler cannot tell that the loop's stores leave the originals alone.
  const Logits matrix = logits;
  const PrefixColumns parents = *parents_;
  ShortRow* rows = rows_.room_for(parents_->size());
  std::uint32_t *places = places_.room_for(parents_->size()), count = 0;
  BeamState* state = states_.data();
  for (const Beam beam : group.beams()) {
    const Input& input = group.inputs()[beam.input];
    const Rules& rules = *input.rules;
    const Softmax* softmax = &rules.softmax_for(matrix.first.dtype);
    const std::uint32_t begin = count;
    if (!rules.shapes_rows() && rules.softmax.is_moderate() &&
        beam.end - beam.begin <= kMaxRowsOfBeam) {
      for (auto place = beam.begin; place < beam.end && parents.status[place] == Status::live;
           ++place) {
        rows[count] = {matrix.row_of_matrix(parents.row[place]), softmax, nullptr};
        places[count] = place;
        count += !matrix.is_done(parents.row[place]);
      }
    }
    // Children that end take no place in the beam, so a few more are often needed.
    const std::uint32_t usual = input.k + (rules.end_tokens.all().empty() ? 0 : input.k / 8 + 1);
    *state++ = {begin, count, usual, softmax, rules.masks.classified_below(), 0, 0};
  }
  double *max = max_.room_for(count + kLine), *log_total = log_total_.room_for(count + kLine);
  float* gaps = gaps_.room_for(count * kLine);
  for (std::size_t first = 0; first < count; first += Streams::kMaxRows) {
    kernels().short_rows.scan(rows + first, std::min(Streams::kMaxRows, count - first),
                              {max + first, log_total + first, gaps + first * kLine});
  }
  offsets_.room_for(count);
  for (BeamState& each : states_) measure(each);
}

// Sets each row's offset: the score of its best child, less the best of all.
[[gnu::always_inline]] inline void ShortRowSelector::measure(BeamState& state) {
  const double *log_probs = parents_->log_prob, *maxima = max_.data(),
               *log_totals = log_total_.data();
  const std::uint32_t* places = places_.data();
  const auto best_of = [&](std::size_t row) {
    const double log_prob =
        normalize_ ? -log_totals[row] : maxima[row] * state.softmax->inverse_temperature;
    return log_totals[row] == -kInfinity ? -kInfinity : log_probs[places[row]] + log_prob;
  };
  double top = -kInfinity;
  for (std::size_t row = state.begin; row < state.end; ++row) {
    const bool needs_classifying = maxima[row] < state.classified_below && maxima[row] > -kInfinity;
    top =
        needs_classifying || std::isnan(log_totals[row]) ? kInfinity : std::max(top, best_of(row));
  }
  if (!std::isfinite(top)) state.end = state.begin;
  if (state.end == state.begin) return;
  for (std::size_t row = state.begin; row < state.end; ++row) {
    offsets_[row] = static_cast<float>(std::max<double>(best_of(row) - top, kWidestGap));
  }
  const double parents =
      std::abs(log_probs[places[state.begin]]) + std::abs(log_probs[places[state.end - 1]]);
  state.top = top;
  state.rounding = 1e-14 * (std::abs(top) + parents + 10);
}

std::optional<Shortlist> ShortRowSelector::shortlist(std::size_t beam, int tries, TopK& sorter) {
  const BeamState& state = states_[beam];
  if (state.begin == state.end) return std::nullopt;
  if (beam >= lanes_end_) fill_lane_top_k(beam);
  if (tries == 0 && beam < lanes_end_) return read_lane(state, beam - lanes_begin_);
  return filter(state, std::size_t{state.usual} << tries, sorter);
}

ScoredRows ShortRowSelector::rows_of(const BeamState& state) const {
  const std::size_t first = state.begin;
  return {&rows_[first], &max_[first], &gaps_[first * kLine], &offsets_[first], state.end - first};
}

[[gnu::always_inline]] inline Choice ShortRowSelector::child_at(std::size_t row,
                                                                std::uint32_t index,
                                                                const BeamState& state) const {
  const Normalizer normalizer = normalize_ ? Normalizer{max_[row], log_total_[row]} : Normalizer{};
  const double log_prob = normalizer.log_prob(rows_[row].logits[index], *state.softmax);
  return {parents_->log_prob[places_[row]] + log_prob, log_prob, places_[row], index};
}

// Siblings whose scores tie only by rounding go in the order of their logits.
bool ShortRowSelector::comes_before(const Choice& a, const Choice& b) const {
  if (a.score != b.score) return a.score > b.score;
  if (a.parent != b.parent) return a.parent < b.parent;
  const Values row = logits_->row(parents_->row[a.parent]);
  return row[a.index] == row[b.index] ? a.index < b.index : row[a.index] > row[b.index];
}

// Small beams

// Takes the run of small beams from this one on, if it fills enough lanes.
void ShortRowSelector::fill_lane_top_k(std::size_t first_beam) {
  constexpr std::size_t kMinBeams = 4, kMaxComparisons = 4096;
  const std::size_t row_size = logits_->first.size;
  ScoredRows beams[kLine];
  std::size_t count = 0, places = 0, rows = 0;
  for (; count < kLine && first_beam + count < states_.size(); ++count) {
    const BeamState& state = states_[first_beam + count];
    const std::size_t own_rows = state.end - state.begin, own_places = state.usual + 1;
    const bool is_small =
        own_places <= LaneTopK::kMaxPlaces && own_rows * row_size * own_places <= kMaxComparisons;
    if (own_rows == 0 || !is_small) break;
    beams[count] = rows_of(state);
    places = std::max(places, own_places);
    rows = std::max(rows, own_rows);
  }
  if (count < kMinBeams) return;
  lane_top_k_.places = places;
  lane_top_k_.index_bits = std::bit_width(std::max(row_size, kLine) - 1);
  lane_top_k_.item_bits = lane_top_k_.index_bits + std::bit_width(rows - 1);
  kernels().short_rows.fill_lane_top_k(beams, count, lane_top_k_);
  lanes_begin_ = first_beam;
  lanes_end_ = first_beam + count;
}

// The last place only bounds what was left out.
[[gnu::always_inline]] inline Shortlist ShortRowSelector::read_lane(const BeamState& state,
                                                                    std::size_t lane) {
  const std::uint32_t of_item = (1u << lane_top_k_.item_bits) - 1,
                      of_index = (1u << lane_top_k_.index_bits) - 1;
  const std::uint32_t last = lane_top_k_.keys[lane_top_k_.places - 1][lane];
  const bool is_complete = last >= LaneTopK::kEmpty;
  const float bound = -std::bit_cast<float>(last & ~of_item);
  const double lowest =
      is_complete ? -kInfinity : state.top + (bound + error_at(bound, state.rounding));
  Choice* children = sorted_.room_for(LaneTopK::kMaxPlaces);
  std::size_t count = 0;
  for (std::size_t place = 0; place + 1 < lane_top_k_.places; ++place) {
    const std::uint32_t key = lane_top_k_.keys[place][lane];
    if (key >= LaneTopK::kEmpty) break;
    const Choice child =
        child_at(state.begin + ((key & of_item) >> lane_top_k_.index_bits), key & of_index, state);
    if (!(child.score > lowest)) continue;
    std::size_t i = count++;
    for (; i > 0 && child.score >= children[i - 1].score && comes_before(child, children[i - 1]);
         --i) {
      children[i] = children[i - 1];
    }
    children[i] = child;
  }
  return {{children, count}, is_complete};
}

// Wide beams

std::optional<Shortlist> ShortRowSelector::filter(const BeamState& state, std::size_t least,
                                                  TopK& sorter) {
  const ScoredRows rows = rows_of(state);
  const float cutoff = find_cutoff(rows, least);
  // Each child that doubles put above `lowest` reaches the loosened cutoff in floats.
  const double error = error_at(cutoff, state.rounding);
  const auto loosened = static_cast<float>(std::max<double>(cutoff - 3 * error, kNoCutoff));
  const double lowest = cutoff == kNoCutoff ? -kInfinity : state.top + (cutoff - error);
  const std::size_t most = std::min(6 * least + 64, rows.count * logits_->first.size);
  std::uint32_t* items = found_.room_for(most + kTile + kLine);
  const std::size_t found =
      kernels().short_rows.filter(rows, loosened, most, hit_rows_.room_for(rows.count), items);
  if (found > most) return std::nullopt;

  Ranked* keys = keys_.room_for(found);
  Choice *unsorted = unsorted_.room_for(found), *sorted = sorted_.room_for(found);
  std::uint32_t count = 0;
  for (const std::uint32_t item : std::span(items, found)) {
    const Choice child = unsorted[count] =
        child_at(state.begin + item / kTile, item % kTile, state);
    keys[count] = {child.score, count};
    count += child.score > lowest;
  }
  sorter.sort({keys, count}, count);
  bool has_tie = false;
  for (std::size_t i = 0; i < count; ++i) {
    sorted[i] = unsorted[keys[i].index];
    has_tie |= i > 0 && keys[i].value == keys[i - 1].value;
  }
  const auto order = [&](const Choice& a, const Choice& b) { return comes_before(a, b); };
  if (has_tie && !std::is_sorted(sorted, sorted + count, order))
    std::sort(sorted, sorted + count, order);
  return Shortlist{{sorted, count}, cutoff == kNoCutoff};
}

// A cutoff that at least `least` columns reach. Scoring a few children in vain is cheaper than
// looking for a tighter one.
float ShortRowSelector::find_cutoff(const ScoredRows& rows, std::size_t least) {
  constexpr int kMaxTries = 14;
  const std::size_t most = least + least / 8 + 3, row_size = logits_->first.size;
  if (rows.count * row_size <= most || rows.count * std::min(row_size, kLine) < least)
    return kNoCutoff;
  float low = kNoCutoff, high = 0, cutoff = last_cutoff_, boldness = 1;
  for (int tries = 0; tries < kMaxTries; ++tries) {
    const std::size_t count = kernels().short_rows.count_columns(rows, cutoff);
    (count >= least ? low : high) = cutoff;
    if (count >= least && count <= most) return last_cutoff_ = cutoff;
    // Near the top, each nat brings in about three times as many.
    const float aim = 0.5f * (least + most), reached = count + 0.5f;
    if (tries >= 2) boldness *= 2;
    const float guess = cutoff + 1.8f * boldness * (reached - aim) / (reached + aim);
    const bool trusts_guess = low < guess && guess < high && (tries < 2 || low == kNoCutoff);
    cutoff = trusts_guess ? guess : low / 2 + high / 2;
  }
  return low;
}

}  // namespace sbs
