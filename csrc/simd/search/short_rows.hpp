// Kernels for rows of at most one tile. They weigh each row by itself, and do everything else with
// a row in each lane. A row's results do not depend on the others, or on its place among them.
#pragma once

#include "simd/noise.hpp"
#include "simd/search/kernels.hpp"

namespace sbs {

// The rows of one call have one dtype, are not empty, and have temperatures that are moderate.
struct ShortRow {
  Values logits;
  const Softmax* softmax;
  ExcludedLines excluded;  // may be null
};

// Parents that each draw a child, as columns.
struct Streams {
  static constexpr std::size_t kMaxRows = 4 * kLine;

  ShortRow rows[kMaxRows];
  alignas(64) Noise noise[kMaxRows];
  std::uint64_t draw[kMaxRows];  // the child's number, if it is not the first
  double parent_log_prob[kMaxRows];
  double cutoff[kMaxRows];  // a lower Gumbel does not matter

  double gumbel[kMaxRows];  // the parent's or the last child's, and then the child's
  double max[kMaxRows], log_total[kMaxRows];  // of the whole row; the first draw sets them

  // Results:
  double weight_left[kMaxRows];  // before the draw; 0 if there is no child, and NaN for a bad row
  double log_unit[kMaxRows];     // the log-probability that a weight of 1 stands for
  double log_prob[kMaxRows];
  double
      lead[kMaxRows];  // negative if there was a child, and the next is sure to be below the cutoff
  std::uint32_t index[kMaxRows];
};

// Where to cut a row: keep its `top_k` highest logits, and of those the fewest that hold `top_p`.
struct Cut {
  double top_k, top_p;  // a top_k of 0 and a top_p of 1 do nothing
  double floor, max;    // results; the floor is at least the softmax's
};

// Room for a line more than the rows in the first two, and for a line a row in the last.
struct ScannedRows {
  double* max;
  double* log_total;  // -inf for a row of masks, and NaN for a bad row
  float* gaps;        // from the row's maximum to each column's, over the temperature
};

// Gaps and offsets stop here, so that only a mask has a score of -inf.
inline constexpr float kWidestGap = -1e38f;

// Scanned rows of one size and one softmax. A child's score is its gap plus its row's offset.
struct ScoredRows {
  const ShortRow* rows;
  const double* max;
  const float *gaps, *offsets;
  std::size_t count;
};

// The best children of up to sixteen beams. A key has the bits of minus the score, but for its
// lowest `item_bits`: those hold the row, and in their lowest `index_bits` the index.
struct LaneTopK {
  static constexpr std::size_t kMaxPlaces = 16;
  static constexpr std::uint32_t kEmpty = 0x7f800000;  // and every higher key

  std::size_t places;
  int item_bits, index_bits;
  alignas(64) std::int32_t keys[kMaxPlaces][kLine];  // by place, then by beam
};

struct ShortRowKernels {
  // These take at most Streams::kMaxRows rows.
  void (*draw_first)(Streams&, std::size_t count);
  void (*draw_later)(Streams&, std::size_t count);
  void (*cut)(const ShortRow*, std::size_t count, Cut*);
  void (*scan)(const ShortRow*, std::size_t count, const ScannedRows&);

  // How many columns hold a score that reaches the cutoff.
  std::size_t (*count_columns)(const ScoredRows&, float cutoff);
  // Lists the children that do, in order, as row * kTile + index. It stops after the row that takes
  // it past `most`, and may write a line more. `scratch` has room for a number a row.
  std::size_t (*filter)(const ScoredRows&, float cutoff, std::size_t most, std::uint32_t* scratch,
                        std::uint32_t* found);

  // Sets the keys. Every beam has a row.
  void (*fill_lane_top_k)(const ScoredRows* beams, std::size_t count, LaneTopK&);

  // One lane of a draw, to the bit, for a stream that runs by itself.
  double (*log)(double);
  double (*next_gumbel)(double previous, double log_unit, double weight_left, double uniform);
};

}  // namespace sbs
