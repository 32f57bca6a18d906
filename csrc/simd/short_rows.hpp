// Kernels for rows of at most one tile. They weigh each row by itself, and do everything else with
// a row in each lane. A row's results do not depend on the others, or on its place among them.
#pragma once

#include "simd/kernels.hpp"
#include "simd/noise.hpp"

namespace sbs {

// The rows of one call have one dtype, and temperatures that are moderate.
struct ShortRow {
  Values logits;
  const Softmax* softmax;
  TakenLines taken;  // may be null
};

// Parents that each draw their next child, as columns.
struct Streams {
  static constexpr std::size_t kMost = 4 * kLine;

  ShortRow rows[kMost];
  Noise noise[kMost];
  std::uint64_t draw[kMost];  // the child's number
  double parent_log_prob[kMost];
  double bar[kMost];  // a lower Gumbel does not matter

  double gumbel[kMost];                 // the parent's or the last child's, and then the child's
  double max[kMost], log_total[kMost];  // of the whole row; the first draw sets them

  // Results:
  double weight_left[kMost];  // before the draw; 0 if there is no child, and NaN for a bad row
  double lead[kMost];         // negative if the next child's Gumbel is sure to be below the bar
  std::uint32_t index[kMost];
};

// Where to cut a row: keep its `top_k` highest logits, and of those the fewest that hold `top_p`.
struct Cut {
  double top_k, top_p;  // a top_k of 0 and a top_p of 1 do nothing
  double floor, max;    // results; the floor is at least the softmax's
};

struct ShortRowKernels {
  void (*draw)(Streams&, std::size_t count);
  void (*cut)(const ShortRow*, std::size_t count, Cut*);

  // One lane of `draw`, to the bit, for a stream that runs by itself.
  double (*log)(double);
  double (*next_gumbel)(double previous, double log_unit, double weight_left, double uniform);
};

}  // namespace sbs
