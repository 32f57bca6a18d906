#include "flat/rows.hpp"
#include "sampling/perturbed_row.hpp"

namespace sbs {
namespace {

// The best k of a row's perturbed log-probabilities. Few can be among them, and a bound that
// needs no logarithm rules out the rest.
std::span<const Ranked> select_perturbed(const PerturbedRow& row, std::size_t k, Team& team,
                                         Workspace& own) {
  const std::size_t contenders = k + k / 8 + 4;
  if (8 * contenders < row.size()) {
    const auto bounds = [&](std::size_t begin, std::size_t count, Workspace& workspace) {
      return row.bounds(begin, count, workspace.sampling.row_copy);
    };
    const auto bounded = select_best(row.size(), contenders, team, own, bounds);
    if (bounded.empty()) return {};
    const double highest_left_out = row.to_score(bounded.back().value);
    const std::span scored(own.contenders.room_for(contenders), contenders);
    row.score(bounded, scored);
    own.sampling.top_k.sort(scored, k);
    if (scored[k - 1].value > highest_left_out) return scored.first(k);
  }
  return select_best(row.size(), k, team, own,
                     [&](std::size_t begin, std::size_t count, Workspace& workspace) {
                       return row.scores(begin, count, workspace.sampling.row_copy);
                     });
}

}  // namespace

void gumbel_top_k(const Matrix& matrix, std::size_t k, double temperature, std::uint64_t seed,
                  std::int64_t* indices, double* gumbels, Team& team) {
  const Softmax softmax = make_softmax(temperature);
  for_rows(matrix, k, team, [&](std::size_t r, Workspace& own) {
    const Values logits = matrix.logits.row(r);
    own.tiles.scan(logits, softmax, team.workers);
    if (!own.tiles.valid()) throw InvalidRow(r, kNotFinite);
    std::span<const Ranked> best;
    if (own.tiles.total() > 0) {
      const Noise noise = Noise::of_root(Noise::spread(seed, r));
      const PerturbedRow row(logits, softmax, Normalizer::of(own.tiles), noise);
      best = select_perturbed(row, std::min(k, row.size()), team, own);
      if (std::ranges::any_of(best, PerturbedRow::is_coarse))
        best = row.select_finely(best.size(), own.contenders);
    }
    for (std::size_t i = 0; i < k; ++i) {
      const bool drawn = i < best.size() && best[i].value > -kInfinity;
      indices[r * k + i] = drawn ? std::int64_t{best[i].index} : -1;
      gumbels[r * k + i] = drawn ? best[i].value : -kInfinity;
    }
  });
}

}  // namespace sbs
