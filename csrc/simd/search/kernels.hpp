// The vector kernels, as a table of functions for each instruction set.
//
// A row is cut into tiles of 16 lines by 16 columns. The shape is the same at every vector width,
// so every instruction set draws from the same tree of sums.
#pragma once

#include <cstddef>
#include <cstdint>

#include "simd/softmax.hpp"

namespace sbs {

inline constexpr std::size_t kTile = kLine * kLine;
inline constexpr std::size_t kMaxRanked = 64;
inline constexpr std::uint32_t kMaxGraded = 4096;
inline constexpr std::size_t kMaxShortRow = 256;
// A tile this many nats below the best one weighs nothing until the row is rescaled.
inline constexpr double kTileReach = 340;

// Sums of weights are good to about this share. A nucleus that misses top_p by less counts as
// reaching it, and likewise for min_p, so that round probabilities are cut where they should be.
template <class Real>
inline constexpr double kRoundingOfSums = 2 * std::numeric_limits<Real>::epsilon();

// Bit c of entry l is set when the value in line l, column c of a tile has been excluded.
using ExcludedLines = const std::uint16_t*;

// A value that stands in for one of a row's. It is a float's, unless the row has doubles.
struct Edit {
  static constexpr std::uint32_t kNone = 0xffffffff;

  std::uint32_t index;
  std::uint32_t next;  // in its tile's list
  double value;
};

// A row, or its tiles from one on.
struct EditedValues {
  Values values;
  ExcludedLines excluded;            // for whole tiles; may be null
  const std::uint32_t* first_edits;  // of each tile; may be null
  const Edit* edits;
};

struct TileWeights {
  alignas(64) std::byte weights[kTile * sizeof(double)];  // `lines` lines of `dtype`
  alignas(64) double columns[kLine];                      // the sum of each
  double max, sum;                                        // the weights are relative to `max`
  std::size_t size, lines;
  DType dtype;
};

struct TileBest {
  std::uint32_t position;  // of the first highest value
  double runner_up;        // the highest of the others
};

// Each key is a value's grade times kMaxGraded, plus its position. A higher value never has a
// later grade, and few values share one if they are evenly spread.
struct SortKeys {
  alignas(64) std::uint32_t keys[kMaxGraded + kLine];
};

// From 1 to kLine rows of one size, from 1 to kMaxShortRow.
struct RowBlock {
  Values first;
  std::ptrdiff_t stride;  // in bytes
  std::size_t rows;
};

struct ColumnMemory {
  alignas(64) std::byte bytes[kMaxShortRow * kLine * sizeof(double)];
};

// The tokens that some logits belong to: those listed, or else all from `first` on.
struct TokenList {
  const std::uint32_t* listed = nullptr;  // padded to whole lines
  std::size_t first = 0;
};

// Logits gathered from a row, with their weights, in the precision that the row is computed in.
struct Band {
  void* logits;  // both have room for the row and a line more, as doubles
  void* weights;
  std::uint32_t* tile_ends;  // where each tile's logits end; room for the row's tiles
  std::size_t size;
  DType dtype;
  double min, max, mass;
};

struct BandBounds {
  double low, high;       // low <= logit < high
  std::size_t line_step;  // 1 reads every line; more reads a sample
  const double* maxima;   // of the tiles, to skip those below `low`; may be null
};

enum class GumbelFunction { cdf, inverse_cdf, log_survival, truncate, shift_maximum };

struct Operand {
  const double* values;
  std::size_t step = 1;  // or 0, for one line that repeats a single value
};

// The function of three operands. They and `out`, which may be the first, are whole lines.
using MapGumbel = void (*)(GumbelFunction, Operand, Operand, Operand, std::size_t count,
                           double* out);

// A sample without replacement, dead ends included.
struct DrawnSet {
  std::size_t count;
  double left_out;            // the probability that it does not hold
  double likely;              // a value near the peak of log(left_out) - threshold
  const double* ratios;       // of each draw's probability to `left_out`
  const double* values;       // may be null
  double *weights, *crossed;  // results, as flat/estimates.hpp has them
};

struct ShortRowKernels;

struct Kernels {
  const char* name;
  const ShortRowKernels& short_rows;
  std::size_t registers_per_line;  // of floats; for estimates of time, and never for a result

  // Each tile's maximum, and the sum of its weights relative to that. NaN or +inf in a tile makes
  // its sum NaN.
  void (*scan)(Values row, const Softmax&, double* maxima, double* sums);
  // The same, except for excluded values. In a tile that has any, the maximum is at least what
  // `maxima` held.
  void (*scan_excluding)(Values row, ExcludedLines excluded, const Softmax&, double* maxima,
                         double* sums);
  // Adds the weight of each edit to its tile's sum.
  void (*add_edits)(const Edit*, std::size_t count, const Softmax&, const double* maxima,
                    double* sums);
  // A copy in floats or doubles, with -inf for what is excluded. `out` has room for whole lines.
  Values (*apply_edits)(const EditedValues&, void* out);
  // Puts `count` tile sums, padded to whole lines, on the scale of the highest maximum; returns it.
  double (*rescale)(const double* maxima, const double* sums, std::size_t count, const Softmax&,
                    double* weights);
  // The weights of a tile's values that are not excluded. `excluded` may be null.
  void (*weigh)(Values tile, ExcludedLines excluded, const Softmax&, TileWeights&);
  // Takes a value other than the maximum out of a tile, with the bits that `weigh` would give.
  void (*drop)(TileWeights&, std::size_t position);
  // Picks one of sixteen weights, or a position in a tile, in proportion. Never a weight of 0.
  std::size_t (*choose)(const double* weights, double uniform);
  std::size_t (*pick)(TileWeights&, double for_column, double for_line);
  TileBest (*best)(Values tile, ExcludedLines excluded);

  // maxima[g] is the highest row[i] with i % groups == g. `groups` is a multiple of kLine, and
  // `maxima` has room for as many doubles. Returns a view of them.
  Values (*fold_maxima)(Values row, std::size_t groups, void* maxima);
  // The indices of NaN and of values at or above `bound`. Once `enough` are found, later ties
  // with `bound` may be passed over. `indices` has room for one more than the row.
  std::size_t (*collect)(Values row, double bound, std::size_t enough, std::uint32_t* indices);
  // Each value's place in a stable descending sort, for at most kMaxRanked values, none NaN,
  // padded to whole lines.
  void (*rank)(const double* values, std::size_t count, std::uint32_t* places);
  // The keys of at most kMaxGraded values in ascending order. None is NaN, and -inf pads them to
  // whole lines.
  void (*sort_by_grade)(const double* values, std::size_t count, SortKeys&);
  // The position of the first highest value, or the row's size if it holds NaN.
  std::size_t (*first_highest)(Values row);

  // A line for each column, of floats or doubles. The last row stands in for those missing.
  Values (*to_columns)(const RowBlock&, ColumnMemory&);
  // The best k of each row, with ties in index order, row after row. `best` has the columns' dtype.
  // Returns a bit for each row that holds NaN.
  std::uint32_t (*select_across)(Values columns, std::size_t rows, std::size_t k,
                                 std::int64_t* indices, void* best);

  // `row` may be the band's own logits. Weights are relative to `max`.
  void (*gather_band)(Values row, const BandBounds&, const Softmax&, double max, Band&);
  // The weight of the band's logits at or above `pivot`.
  double (*mass_from)(const Band&, double pivot);
  // The same for each of the tiles that the band was gathered from.
  void (*tile_masses_from)(const Band&, double pivot, std::size_t tiles, double* masses);

  MapGumbel map_gumbel;
  // `room` holds a line for each draw.
  void (*average_over_thresholds)(const DrawnSet&, double* room);
  // Each value's logarithm. `out` has room for whole lines.
  void (*map_log)(const double* values, std::size_t count, double* out);
  // Each token's (logit - max) / temperature + Gumbel, padded to whole lines. The Gumbel is that of
  // token_bits(stream, token).
  void (*perturb)(Values logits, TokenList, const Softmax&, double max, std::uint64_t stream,
                  double* scores);
  // The same for the columns of a block, whose rows each have a maximum and a stream.
  Values (*perturb_across)(Values columns, const Softmax&, const double* maxima,
                           const std::uint64_t* streams, ColumnMemory&);
  // Each row's maximum, or the lowest finite number, and the logarithm of its weight relative to
  // that. NaN or +inf in a row makes the logarithm NaN.
  void (*normalize_across)(Values columns, std::size_t rows, const Softmax&, double* maxima,
                           double* log_totals);
  // Upper bounds on what `perturb` gives: a line for every `fold` lines, with each column's
  // highest. `fold` divides kLine.
  void (*bound_perturbed)(Values row, const Softmax&, double max, std::uint64_t stream,
                          std::size_t fold, float* bounds);
};

}  // namespace sbs
