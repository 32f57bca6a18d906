#include <bit>
#include <functional>

#include "flat/rows.hpp"
#include "rows/perturbed_row.hpp"

namespace sbs {
namespace {

// A lone row pays for much of a block, so this is shorter than the kernels allow.
constexpr std::size_t kLongestSummedAcross = 128;

// Rough times for a token's score, and for a row's draws in each of three ways.
double score_nanoseconds() { return 1.8 * kernels().registers_per_line - 0.8; }

double by_scores_nanoseconds(std::size_t size, std::size_t k) {
  return 60 + score_nanoseconds() * size + select_nanoseconds(size, k);
}

double by_bounds_nanoseconds(std::size_t size, std::size_t k) {
  if (size < 6 * k + 2 * kLine) return kInfinity;  // they would rule out too few
  return 200 + 0.3 * size + (16 + 2 * score_nanoseconds()) * k + 16 * score_nanoseconds();
}

double across_nanoseconds(const Matrix& matrix, std::size_t k) {
  const double scores =
      kLine * matrix.logits.first.size / std::clamp<double>(matrix.rows, 1, kLine);
  return score_nanoseconds() * scores + select_across_nanoseconds(matrix, k, DType::float64);
}

bool pays_across(const Matrix& matrix, std::size_t k) {
  const std::size_t size = matrix.logits.first.size;
  return across_nanoseconds(matrix, k) <
         std::min(by_scores_nanoseconds(size, k), by_bounds_nanoseconds(size, k));
}

// The best k of the tokens whose group's bound reaches `floor`. Empty if there are fewer.
std::span<const Ranked> select_reaching(const PerturbedRow& row, Values bounds, std::size_t fold,
                                        double floor, std::size_t k, Workspace& own) {
  PerturbingScratch& scratch = own.perturbing;
  std::uint32_t* groups = scratch.groups.room_for(bounds.size + kLine);
  std::size_t count = kernels().collect(bounds, floor, k, groups);
  std::uint32_t* tokens = scratch.tokens.room_for(count * fold + kLine);
  count = row.members({groups, count}, fold, tokens);
  if (count < k) return {};
  const auto best = own.sampling.top_k.select(row.scores_of(tokens, count, scratch), k);
  Ranked* out = own.contenders.room_for(k);
  for (std::size_t i = 0; i < best.size(); ++i) out[i] = {best[i].value, tokens[best[i].index]};
  return {out, best.size()};
}

// Few tokens can be among the best k, and a bound that needs no logarithm rules out the rest.
// Empty if the best reach down to where bounds promise nothing.
std::span<const Ranked> select_by_bounds(const PerturbedRow& row, std::size_t k,
                                         ThreadWorkspaces& workspaces, Workspace& own) {
  const std::size_t contenders = k + k / 4 + 2;
  // Larger groups leave fewer bounds to search, and more tokens to score.
  std::size_t fold = kLine;
  while (fold > 1 && 64 * fold * fold * contenders > row.size()) fold /= 2;
  const Values bounds = row.bounds(fold, own.perturbing, workspaces.workers);
  const double floor = own.sampling.top_k.lower_bound(bounds, contenders);
  const auto best = select_reaching(row, bounds, fold, floor, k, own);
  if (best.empty() || best.back().value <= PerturbedRow::kCoarse) return {};
  if (best.back().value > floor) return best;
  return select_reaching(row, bounds, fold, best.back().value, k, own);
}

std::span<const Ranked> select_perturbed(const PerturbedRow& row, std::size_t k,
                                         ThreadWorkspaces& workspaces, Workspace& own) {
  std::span<const Ranked> best;
  if (by_bounds_nanoseconds(row.size(), k) < by_scores_nanoseconds(row.size(), k)) {
    best = select_by_bounds(row, k, workspaces, own);
  }
  if (best.empty()) {
    best = select_best(row.size(), k, workspaces, own,
                       [&](std::size_t begin, std::size_t count, Workspace& workspace) {
                         return row.scores(begin, count, workspace.perturbing);
                       });
  }
  return best;
}

// One call's draws.
class TopKSampler {
 public:
  TopKSampler(const Matrix& matrix, std::size_t k, double temperature, std::uint64_t seed,
              std::int64_t* indices, double* gumbels, ThreadWorkspaces& workspaces)
      : logits_(matrix.logits),
        k_(k),
        drawn_(std::min<std::size_t>(k, matrix.logits.first.size)),
        is_across_(pays_across(matrix, drawn_)),
        softmax_(make_softmax(temperature)),
        seed_(seed),
        indices_(indices),
        gumbels_(gumbels),
        workspaces_(workspaces) {}

  void from_row(std::size_t r, Workspace& own) const {
    own.tiles.scan(logits_.row(r), softmax_, workspaces_.workers);
    if (!own.tiles.valid()) throw InvalidRow(r, kNotFinite);
    draw(r, Normalizer::of(own.tiles), own);
  }

  // Short rows are always summed across, so that their bits do not depend on how they are drawn.
  void from_block(const RowBlock& block, std::size_t first, Workspace& own) const {
    BlockScratch& scratch = *own.block.room_for(1);
    const Values columns = kernels().to_columns(block, scratch.staged);
    double maxima[kLine], log_totals[kLine];
    kernels().normalize_across(columns, block.rows, softmax_, maxima, log_totals);
    for (std::size_t r = 0; r < block.rows; ++r) {
      if (std::isnan(log_totals[r])) throw InvalidRow(first + r, kNotFinite);
    }
    std::uint32_t left = (1u << block.rows) - 1;
    if (is_across_) left = draw_across(columns, first, block.rows, maxima, log_totals, scratch);
    for (; left; left &= left - 1) {
      const std::size_t r = std::countr_zero(left);
      draw(first + r, {maxima[r], log_totals[r]}, own);
    }
  }

 private:
  Noise noise_of(std::size_t r) const { return Noise::of_root(Noise::spread(seed_, r)); }

  void draw(std::size_t r, Normalizer normalizer, Workspace& own) const {
    const PerturbedRow row(logits_.row(r), softmax_, normalizer.max, noise_of(r));
    const auto write_all = [&](std::span<const Ranked> best) {
      return write(r, best.size(), normalizer.log_total, [best](std::size_t i) { return best[i]; });
    };
    if (normalizer.log_total == -kInfinity) {
      write_all({});
    } else if (PerturbedRow::is_coarse(
                   write_all(select_perturbed(row, drawn_, workspaces_, own)))) {
      write_all(row.select_finely(drawn_, own.contenders, own.perturbing));
    }
  }

  // Returns a bit for each row that must be drawn again, more finely.
  std::uint32_t draw_across(Values columns, std::size_t first, std::size_t rows,
                            const double* maxima, const double* log_totals,
                            BlockScratch& scratch) const {
    std::uint64_t streams[kLine] = {};
    for (std::size_t r = 0; r < rows; ++r) streams[r] = noise_of(first + r).token_words(0);
    const Values scores =
        kernels().perturb_across(columns, softmax_, maxima, streams, scratch.perturbed);
    kernels().select_across(scores, rows, drawn_, scratch.indices, scratch.best);
    std::uint32_t coarse = 0;
    for (std::size_t r = 0; r < rows; ++r) {
      const auto best = [&, start = r * drawn_](std::size_t i) {
        return Ranked(scratch.best[start + i],
                      static_cast<std::uint32_t>(scratch.indices[start + i]));
      };
      const double lowest = write(first + r, drawn_, log_totals[r], best);
      coarse |= std::uint32_t{PerturbedRow::is_coarse(lowest)} << r;
    }
    return coarse;
  }

  // Writes a row's possible draws and pads them. Returns the last one's score.
  template <class Best>
  double write(std::size_t r, std::size_t count, double log_total, const Best& best) const {
    std::int64_t* indices = indices_ + r * k_;
    double* gumbels = gumbels_ + r * k_;
    while (count > 0 && best(count - 1).value == -kInfinity) --count;
    for (std::size_t i = 0; i < count; ++i) {
      indices[i] = best(i).index;
      gumbels[i] = best(i).value - log_total;
    }
    std::fill(indices + count, indices + k_, -1);
    std::fill(gumbels + count, gumbels + k_, -kInfinity);
    return count > 0 ? best(count - 1).value : -kInfinity;
  }

  const Logits& logits_;
  const std::size_t k_, drawn_;
  const bool is_across_;
  const Softmax softmax_;
  const std::uint64_t seed_;
  std::int64_t* const indices_;
  double* const gumbels_;
  ThreadWorkspaces& workspaces_;
};

}  // namespace

void gumbel_top_k(const Matrix& matrix, std::size_t k, double temperature, std::uint64_t seed,
                  std::int64_t* indices, double* gumbels, ThreadWorkspaces& workspaces) {
  const TopKSampler draws(matrix, k, temperature, seed, indices, gumbels, workspaces);
  const std::size_t size = matrix.logits.first.size;
  if (size > 0 && size <= kLongestSummedAcross) {
    for_blocks(matrix, k, workspaces, std::bind_front(&TopKSampler::from_block, &draws));
  } else {
    for_rows(matrix, k, workspaces, std::bind_front(&TopKSampler::from_row, &draws));
  }
}

}  // namespace sbs
