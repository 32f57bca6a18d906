#include "search/fast/first_child_sampler.hpp"

#include "rows/child_stream.hpp"

namespace sbs {

bool FirstChildSampler::suits(const Group& group, const Beam& beam, const Logits& logits,
                              Workers& workers) {
  constexpr std::size_t kMinRows = 4;
  const Rules& rules = *group.inputs()[beam.input].rules;
  const std::size_t rows = beam.end - beam.begin;
  if (rows < kMinRows || logits.ragged || logits.first.size <= kTile || rules.truncation.any() ||
      !rules.softmax.is_moderate() ||
      !group.shaper(beam, logits, workers).leaves_rows_raw(group.depth())) {
    return false;
  }
  const Prefixes& parents = group.prefixes();
  for (std::uint32_t place = beam.begin; place < beam.end; ++place) {
    if (parents.is_live(place) && ChildStream::may_reach(beam.threshold, parents.log_prob[place],
                                                         parents.noise[place].for_gumbel(1))) {
      return false;
    }
  }
  return workers.threads_for(rows * row_nanoseconds(logits.first.size)) == 1;
}

std::optional<Selection> FirstChildSampler::select(const Group& group, const Beam& beam,
                                                   const Logits& logits, Tiles& tiles,
                                                   Workers& workers) {
  const Rules& rules = *group.inputs()[beam.input].rules;
  const Softmax& softmax = rules.softmax_for(logits.first.dtype);
  Choice* choices = choices_.room_for(beam.end - beam.begin);
  std::size_t count = 0;
  for (std::uint32_t place = beam.begin; place < beam.end; ++place) {
    const Prefix parent = group.prefixes()[place];
    choices[place - beam.begin] = {parent.score, 0, place,
                                   parent.live() ? Choice::kFinished : Choice::kLeaf};
    if (!parent.live() || logits.is_done(parent.row)) continue;
    const Values row = logits.row(parent.row);
    tiles.scan(row, softmax, workers);
    if (!(tiles.total() > 0) || rules.masks.needs_classifying(tiles.max(), row.dtype))
      return std::nullopt;
    const auto start = static_cast<std::uint32_t>(
        kTile * tiles.draw([&](std::size_t level) { return parent.noise.for_choice(0, level); }));
    lanes_[count] = {Normalizer::of(tiles), place, start};
    streams_.rows[count] = {row.slice(start, kTile), &softmax, nullptr};
    streams_.noise[count] = parent.noise;
    streams_.parent_log_prob[count] = -kInfinity;  // so that it does not look for a second child
    if (++count == kLine) draw_in_tiles(std::exchange(count, 0), beam, softmax);
  }
  if (count > 0) draw_in_tiles(count, beam, softmax);
  return Selection{{choices, beam.end - beam.begin}, beam.threshold, 0};
}

void FirstChildSampler::draw_in_tiles(std::size_t count, const Beam& beam, const Softmax& softmax) {
  kernels().short_rows.draw_first(streams_, count);
  for (std::size_t lane = 0; lane < count; ++lane) {
    const auto& [normalizer, place, tile_start] = lanes_[lane];
    const std::uint32_t index = streams_.index[lane];
    Choice& choice = choices_[place - beam.begin];
    choice.token_log_prob = normalizer.log_prob(streams_.rows[lane].logits[index], softmax);
    choice.index = tile_start + index;
  }
}

}  // namespace sbs
