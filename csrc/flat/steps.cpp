#include "flat/flat.hpp"
#include "search/likeliest.hpp"
#include "search/stochastic.hpp"
#include "search/workspace.hpp"

namespace sbs {
namespace {

constexpr std::uint32_t kNoLengthLimit = 0xffffffff;

// The rows that are possible, as a beam: best score first.
std::vector<Prefix> rank_parents(std::size_t rows, const double* log_probs, const double* scores,
                                 Noise noise) {
  std::vector<Prefix> parents;
  parents.reserve(rows);
  for (std::uint32_t row = 0; row < rows; ++row) {
    const double log_prob = log_probs[row], score = scores[row];
    if (!(log_prob < kInfinity && score < kInfinity)) {
      throw std::invalid_argument(std::string(log_prob < kInfinity ? "gumbels " : "log_probs ") +
                                  kNotFinite + ": row " + std::to_string(row));
    }
    if (log_prob == -kInfinity || score == -kInfinity) continue;
    parents.push_back(
        {.score = score, .log_prob = log_prob, .noise = noise.of_child(row), .row = row});
  }
  if (!std::ranges::is_sorted(parents, std::greater{}, &Prefix::score)) {
    std::ranges::stable_sort(parents, std::greater{}, &Prefix::score);
  }
  return parents;
}

std::vector<Prefix> take_step(Beam& beam, std::vector<Prefix> parents, const Matrix& matrix,
                              Team& team) {
  if (parents.empty()) return {};
  beam.adopt(std::move(parents));
  beam.expand(matrix.logits, team, team.lead());
  beam.commit();
  return {beam.prefixes().begin(), beam.prefixes().end()};
}

}  // namespace

Children stochastic_step(const Matrix& matrix, const double* log_probs, const double* gumbels,
                         std::size_t k, double temperature, std::uint64_t seed, Team& team) {
  const Rules rules{make_softmax(temperature)};
  // Only drawing one more shows the threshold, since the next parent may have no children.
  StochasticBeam beam(rules, {k + 1, kNoLengthLimit}, {.keep_dead_ends = false}, seed);
  auto parents = rank_parents(matrix.rows, log_probs, gumbels, Noise::of_root(seed));
  Children children{take_step(beam, std::move(parents), matrix, team)};
  if (children.prefixes.size() > k) {
    children.threshold = children.prefixes.back().score;
    children.prefixes.pop_back();
  }
  return children;
}

Children beam_step(const Matrix& matrix, const double* log_probs, std::size_t k, double temperature,
                   Team& team) {
  const Rules rules{make_softmax(temperature)};
  LikeliestBeam beam(rules, {k, kNoLengthLimit}, {});
  return {take_step(beam, rank_parents(matrix.rows, log_probs, log_probs, {}), matrix, team)};
}

}  // namespace sbs
