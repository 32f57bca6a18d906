#include "flat/flat.hpp"
#include "search/beam_search.hpp"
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

std::vector<Child> take_step(Group& group, std::span<const Prefix> parents, const Matrix& matrix,
                             std::size_t k, double temperature, ThreadWorkspaces& workspaces) {
  if (parents.empty()) return {};
  const Rules rules{make_softmax(temperature)};
  group.reserve(1, k);
  group.adopt({&rules, static_cast<std::uint32_t>(k), kNoLengthLimit}, parents, matrix.rows);
  group.expand(matrix.logits, workspaces, workspaces.lead());
  group.commit();
  std::vector<Child> children(group.prefixes().size());
  for (std::size_t place = 0; place < children.size(); ++place) {
    const Prefix child = group.prefixes()[place];
    children[place] = {child.row, group.history()[child.node].token, child.log_prob, child.score};
  }
  return children;
}

}  // namespace

Children stochastic_step(const Matrix& matrix, const double* log_probs, const double* gumbels,
                         std::size_t k, double temperature, std::uint64_t seed,
                         ThreadWorkspaces& workspaces) {
  StochasticGroup group({}, /*keeps_dead_ends=*/false);
  const auto parents = rank_parents(matrix.rows, log_probs, gumbels, Noise::of_root(seed));
  // Only drawing one more shows the threshold, since the next parent may have no children.
  Children children{take_step(group, parents, matrix, k + 1, temperature, workspaces)};
  if (children.best.size() > k) {
    children.threshold = children.best.back().score;
    children.best.pop_back();
  }
  return children;
}

Children beam_step(const Matrix& matrix, const double* log_probs, std::size_t k, double temperature,
                   ThreadWorkspaces& workspaces) {
  BeamSearchGroup group({}, {});
  const auto parents = rank_parents(matrix.rows, log_probs, log_probs, {});
  return {take_step(group, parents, matrix, k, temperature, workspaces)};
}

}  // namespace sbs
