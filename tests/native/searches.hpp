// Starts and runs whole searches, and compares what they find.
#pragma once

#include <numeric>
#include <random>

#include "batch/search.hpp"
#include "check.hpp"

namespace sbs::searches {

inline std::vector<float> normal_logits(std::size_t count) {
  std::mt19937 random(3);
  std::normal_distribution<float> normal(0, 2);
  std::vector<float> logits(count);
  for (float& logit : logits) logit = normal(random);
  return logits;
}

// Overlapping rows, so that a small array serves many.
inline Logits sliding(const std::vector<float>& logits, std::size_t size) {
  return {{logits.data(), size, DType::float32}, sizeof(float)};
}

// Input i has seed i.
inline Inputs seeded(Options options) {
  std::vector<std::uint64_t> seeds(options.count);
  std::iota(seeds.begin(), seeds.end(), 0);
  options.seed = PerInput<std::uint64_t>(std::move(seeds));
  return Inputs(options);
}

inline std::shared_ptr<Search> start(bool stochastic, const Options& options) {
  return stochastic ? Search::stochastic(seeded(options))
                    : Search::beam_search(seeded(options), {});
}

inline std::shared_ptr<Search> run(std::shared_ptr<Search> search, const Logits& logits) {
  while (!search->done()) search->advance(logits);
  return search;
}

inline std::vector<double> fingerprint(std::span<const Outcome> outcomes) {
  std::vector<double> numbers;
  for (const Outcome& outcome : outcomes) {
    for (const Leaf& leaf : outcome.leaves)
      numbers.insert(numbers.end(), {leaf.score, leaf.log_prob});
    numbers.push_back(outcome.threshold);
  }
  CHECK(numbers.size() > outcomes.size());
  return numbers;
}

inline bool ignores_threads(bool stochastic, Options options, const Logits& logits) {
  const auto alone = run(start(stochastic, options), logits);
  options.threads = 4;
  return fingerprint(run(start(stochastic, options), logits)->outcomes()) ==
         fingerprint(alone->outcomes());
}

}  // namespace sbs::searches
