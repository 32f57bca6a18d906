#include "search/fast/sieve.hpp"

namespace sbs {
namespace {

constexpr float kNoBar = std::numeric_limits<float>::lowest();
constexpr std::size_t kMostRowsOfBeam = 1 << 20;  // so that floats count their columns exactly

// How far a score in floats, less the top, can lie from the one in doubles.
double error_at(float score, double rounding) { return 1e-6 * -score + 1e-30 + rounding; }

}  // namespace

void Sieve::scan(const Group& group, const Logits& logits, bool normalize) {
  parents_ = &group.prefixes();
  logits_ = &logits;
  normalize_ = normalize;
  podiums_begin_ = podiums_end_ = 0;
  entrants_ = {entrant_memory_.room_for(group.beams().size()), group.beams().size()};
  // Local copies, since the compiler cannot tell that the loop's stores leave the originals alone.
  const Logits matrix = logits;
  const PrefixColumns parents = *parents_;
  ShortRow* rows = rows_.room_for(parents_->size());
  std::uint32_t *places = places_.room_for(parents_->size()), count = 0;
  Entrant* entrant = entrants_.data();
  for (const Beam beam : group.beams()) {
    const Input& input = group.inputs()[beam.input];
    const Rules& rules = *input.rules;
    const Softmax* softmax = &rules.softmax_for(matrix.first.dtype);
    const std::uint32_t begin = count;
    if (!rules.shapes_rows() && rules.softmax.is_moderate() &&
        beam.end - beam.begin <= kMostRowsOfBeam) {
      for (auto place = beam.begin; place < beam.end && parents.status[place] == Status::live;
           ++place) {
        rows[count] = {matrix.row_of_matrix(parents.row[place]), softmax, nullptr};
        places[count] = place;
        count += !matrix.is_done(parents.row[place]);
      }
    }
    // Children that end take no place in the beam, so a few more are often needed.
    const std::uint32_t usual = input.k + (rules.end_tokens.all().empty() ? 0 : input.k / 8 + 1);
    *entrant++ = {begin, count, usual, softmax, rules.masks.judged_below(), 0, 0};
  }
  double *max = max_.room_for(count + kLine), *log_total = log_total_.room_for(count + kLine);
  float* gaps = gaps_.room_for(count * kLine);
  for (std::size_t first = 0; first < count; first += Streams::kMost) {
    kernels().short_rows.scan(rows + first, std::min(Streams::kMost, count - first),
                              {max + first, log_total + first, gaps + first * kLine});
  }
  offsets_.room_for(count);
  for (Entrant& each : entrants_) measure(each);
}

// Sets each row's offset: the score of its best child, less the best of all.
[[gnu::always_inline]] inline void Sieve::measure(Entrant& entrant) {
  const double *log_probs = parents_->log_prob, *maxima = max_.data(),
               *log_totals = log_total_.data();
  const std::uint32_t* places = places_.data();
  const auto best_of = [&](std::size_t row) {
    const double log_prob =
        normalize_ ? -log_totals[row] : maxima[row] * entrant.softmax->inverse_temperature;
    return log_totals[row] == -kInfinity ? -kInfinity : log_probs[places[row]] + log_prob;
  };
  double top = -kInfinity;
  for (std::size_t row = entrant.begin; row < entrant.end; ++row) {
    const bool needs_judging = maxima[row] < entrant.judged_below && maxima[row] > -kInfinity;
    top = needs_judging || std::isnan(log_totals[row]) ? kInfinity : std::max(top, best_of(row));
  }
  if (!std::isfinite(top)) entrant.end = entrant.begin;
  if (entrant.end == entrant.begin) return;
  for (std::size_t row = entrant.begin; row < entrant.end; ++row) {
    offsets_[row] = static_cast<float>(std::max<double>(best_of(row) - top, kWidestGap));
  }
  const double parents =
      std::abs(log_probs[places[entrant.begin]]) + std::abs(log_probs[places[entrant.end - 1]]);
  entrant.top = top;
  entrant.rounding = 1e-14 * (std::abs(top) + parents + 10);
}

std::optional<Shortlist> Sieve::shortlist(std::size_t beam, int tries, TopK& sorter) {
  const Entrant& entrant = entrants_[beam];
  if (entrant.begin == entrant.end) return std::nullopt;
  if (beam >= podiums_end_) fill_podiums(beam);
  if (tries == 0 && beam < podiums_end_) return read_podium(entrant, beam - podiums_begin_);
  return sift(entrant, std::size_t{entrant.usual} << tries, sorter);
}

SievedRows Sieve::rows_of(const Entrant& entrant) const {
  const std::size_t first = entrant.begin;
  return {&rows_[first], &max_[first], &gaps_[first * kLine], &offsets_[first],
          entrant.end - first};
}

[[gnu::always_inline]] inline Choice Sieve::child_at(std::size_t row, std::uint32_t index,
                                                     const Entrant& entrant) const {
  const Normalizer normalizer = normalize_ ? Normalizer{max_[row], log_total_[row]} : Normalizer{};
  const double log_prob = normalizer.log_prob(rows_[row].logits[index], *entrant.softmax);
  return {parents_->log_prob[places_[row]] + log_prob, log_prob, places_[row], index};
}

// Siblings whose scores tie only by rounding go in the order of their logits.
bool Sieve::comes_before(const Choice& a, const Choice& b) const {
  if (a.score != b.score) return a.score > b.score;
  if (a.parent != b.parent) return a.parent < b.parent;
  const Values row = logits_->row(parents_->row[a.parent]);
  return row[a.index] == row[b.index] ? a.index < b.index : row[a.index] > row[b.index];
}

// Small beams

// Takes the run of small beams from this one on, if it fills enough lanes.
void Sieve::fill_podiums(std::size_t first_beam) {
  constexpr std::size_t kFewestBeams = 4, kMostComparisons = 4096;
  const std::size_t row_size = logits_->first.size;
  SievedRows beams[kLine];
  std::size_t count = 0, places = 0, rows = 0;
  for (; count < kLine && first_beam + count < entrants_.size(); ++count) {
    const Entrant& entrant = entrants_[first_beam + count];
    const std::size_t own_rows = entrant.end - entrant.begin, own_places = entrant.usual + 1;
    const bool is_small =
        own_places <= Podiums::kMostPlaces && own_rows * row_size * own_places <= kMostComparisons;
    if (own_rows == 0 || !is_small) break;
    beams[count] = rows_of(entrant);
    places = std::max(places, own_places);
    rows = std::max(rows, own_rows);
  }
  if (count < kFewestBeams) return;
  podiums_.places = places;
  podiums_.index_bits = std::bit_width(std::max(row_size, kLine) - 1);
  podiums_.item_bits = podiums_.index_bits + std::bit_width(rows - 1);
  kernels().short_rows.fill_podiums(beams, count, podiums_);
  podiums_begin_ = first_beam;
  podiums_end_ = first_beam + count;
}

// The last place only bounds what was left out.
[[gnu::always_inline]] inline Shortlist Sieve::read_podium(const Entrant& entrant,
                                                           std::size_t lane) {
  const std::uint32_t of_item = (1u << podiums_.item_bits) - 1,
                      of_index = (1u << podiums_.index_bits) - 1;
  const std::uint32_t last = podiums_.keys[podiums_.places - 1][lane];
  const bool is_complete = last >= Podiums::kNobody;
  const float bound = -std::bit_cast<float>(last & ~of_item);
  const double lowest =
      is_complete ? -kInfinity : entrant.top + (bound + error_at(bound, entrant.rounding));
  Choice* children = sorted_.room_for(Podiums::kMostPlaces);
  std::size_t count = 0;
  for (std::size_t place = 0; place + 1 < podiums_.places; ++place) {
    const std::uint32_t key = podiums_.keys[place][lane];
    if (key >= Podiums::kNobody) break;
    const Choice child =
        child_at(entrant.begin + ((key & of_item) >> podiums_.index_bits), key & of_index, entrant);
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

std::optional<Shortlist> Sieve::sift(const Entrant& entrant, std::size_t least, TopK& sorter) {
  const SievedRows rows = rows_of(entrant);
  const float bar = find_bar(rows, least);
  // Each child that doubles put above `lowest` reaches the loosened bar in floats.
  const double error = error_at(bar, entrant.rounding);
  const auto loosened = static_cast<float>(std::max<double>(bar - 3 * error, kNoBar));
  const double lowest = bar == kNoBar ? -kInfinity : entrant.top + (bar - error);
  const std::size_t most = std::min(6 * least + 64, rows.count * logits_->first.size);
  std::uint32_t* items = found_.room_for(most + kTile + kLine);
  const std::size_t found =
      kernels().short_rows.sift(rows, loosened, most, hit_rows_.room_for(rows.count), items);
  if (found > most) return std::nullopt;

  Ranked* keys = keys_.room_for(found);
  Choice *unsorted = unsorted_.room_for(found), *sorted = sorted_.room_for(found);
  std::uint32_t count = 0;
  for (const std::uint32_t item : std::span(items, found)) {
    const Choice child = unsorted[count] =
        child_at(entrant.begin + item / kTile, item % kTile, entrant);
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
  return Shortlist{{sorted, count}, bar == kNoBar};
}

// A bar that at least `least` columns reach. Scoring a few children in vain is cheaper than
// looking for a tighter one.
float Sieve::find_bar(const SievedRows& rows, std::size_t least) {
  constexpr int kMostTries = 14;
  const std::size_t most = least + least / 8 + 3, row_size = logits_->first.size;
  if (rows.count * row_size <= most || rows.count * std::min(row_size, kLine) < least)
    return kNoBar;
  float low = kNoBar, high = 0, bar = last_bar_, boldness = 1;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const std::size_t count = kernels().short_rows.count_columns(rows, bar);
    (count >= least ? low : high) = bar;
    if (count >= least && count <= most) return last_bar_ = bar;
    // Near the top, each nat brings in about three times as many.
    const float aim = 0.5f * (least + most), reached = count + 0.5f;
    if (tries >= 2) boldness *= 2;
    const float guess = bar + 1.8f * boldness * (reached - aim) / (reached + aim);
    const bool trusts_guess = low < guess && guess < high && (tries < 2 || low == kNoBar);
    bar = trusts_guess ? guess : low / 2 + high / 2;
  }
  return low;
}

}  // namespace sbs
