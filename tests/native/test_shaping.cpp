// Shaped rows and the estimators' kernels against scalar twins, and shaped searches on threads.
#include "batch/adaptive_rounds.hpp"
#include "flat/estimates.hpp"
#include "rows.hpp"
#include "searches.hpp"

namespace {

using namespace sbs;
using namespace sbs::rows;
using namespace sbs::searches;

TEST(a_shaped_row_is_scanned_and_copied_with_its_edits) {
  std::mt19937 random(3);
  for_rows([&](Values values) {
    ShapedRow row;
    row.reset(values, softmax.floor);
    std::vector<double> expected = read_all(values);
    row.edits.assign(
        values.size, values.size, [&](std::size_t i, std::uint32_t& index, double& value) {
          index = static_cast<std::uint32_t>(i);
          if (i / kTile % 4 == 3 || random() % 9) return false;
          expected[i] = value = random() % 4 ? static_cast<int>(random() % 16) - 8 : -kInfinity;
          return true;
        });
    for (std::size_t i = 0; i < values.size; ++i) {
      const std::size_t kind = i / kTile % 5;  // some excluded, all, or none
      if (kind > 1 || (kind == 0 && random() % 3)) continue;
      row.excluded.add(i, values.size);
      expected[i] = -kInfinity;
    }
    Buffer<double> memory;
    CHECK(read_all(row.copy_to(memory)) == expected);

    Tiles tiles;
    Workers workers(1);
    tiles.scan(row, row.excluded, softmax, workers);
    double total = 0;
    for (const double logit : expected) total += weight(logit, tiles.max());
    CHECK(is_close(tiles.total(), total, values.dtype));
    for (std::size_t t = 0; t < tiles.count(); ++t) {
      const Values tile =
          Values(expected.data(), values.size, DType::float64).slice(t * kTile, kTile);
      CHECK(tiles.maxima()[t] == std::ranges::max(read_all(tile)));
    }
  });
}

TEST(logarithms) {
  const double values[] = {0, 5e-324, 0.3, 1, 1e300};
  double logs[kLine];
  kernels().map_log(values, 5, logs);
  CHECK(logs[0] == -kInfinity);
  for (int i = 1; i < 5; ++i)
    CHECK(std::abs(logs[i] - std::log(values[i])) <= 1e-15 * std::abs(logs[i]));
}

// Two draws have closed forms, from the chance of each order.
TEST(averages_over_thresholds) {
  for (const auto& [p, q] : {std::pair{0.5, 0.3}, {0.999, 1e-9}, {1e-200, 1e-100}}) {
    const std::int64_t starts[] = {0, 2}, none[] = {0, 0};
    const double log_probs[] = {std::log(p), std::log(q)}, values[] = {1, 1}, threshold = -1;
    double weights[2], crossed[2];
    average_over_thresholds({starts, none, log_probs, nullptr, &threshold, values}, weights,
                            crossed);
    const double first = (1 - q) / (2 - p - q);
    CHECK(std::abs(weights[0] / first - 1) < 1e-9 && std::abs(weights[1] / (1 - first) - 1) < 1e-9);
    CHECK(std::abs(crossed[0] / (first * (1 - p)) - 1) < 1e-9);
  }
}

TEST(threads_share_penalties_bitmasks_and_a_stop_function) {
  const std::vector<float> logits = normal_logits(1'600'000);
  std::mt19937 random(4);
  const StopFunction stop = [](const Candidates& candidates, bool* stops) {
    for (std::size_t i = 0; i < candidates.count; ++i)
      stops[i] = candidates.tokens[(i + 1) * candidates.length - 1] % 5 == 0;
  };
  const std::uint32_t shapes[][3] = {
      {40, 8, 4000}, {1, 50, 40'000}, {1, 1, 1'500'000}, {2000, 3, 9}};
  for (const auto& [inputs, k, size] : shapes) {
    Penalties penalties{.repetition = 1.5, .no_repeat_ngram = 2, .prompt_starts = {0}};
    for (std::size_t i = 0; i < inputs * 5; ++i) {
      penalties.prompt_tokens.push_back(random() % size);
      if (i % 5 == 4) penalties.prompt_starts.push_back(std::ssize(penalties.prompt_tokens));
    }
    Logits masked = sliding(logits, size);
    masked.bitmask_words = divide_up(size, 32);
    std::vector<std::uint32_t> words(inputs * k * masked.bitmask_words);
    std::ranges::generate(words, [&] { return random() | random(); });
    masked.bitmasks = words.data();
    for (const int kind : {0, 1, 2}) {
      const auto search = [&](std::size_t threads) {
        const auto started = start(kind > 0, {.count = inputs,
                                              .k = k,
                                              .max_length = 4,
                                              .grammar_size = size,
                                              .conditioned = kind == 2,
                                              .penalties = std::make_shared<Penalties>(penalties),
                                              .has_stop_function = true,
                                              .threads = threads});
        while (!started->done()) started->advance(masked, stop);
        return fingerprint(started->outcomes());
      };
      CHECK(search(1) == search(4));
    }
  }
}

TEST(adaptive_rounds_ignore_threads) {
  const std::vector<float> logits = normal_logits(50'000);
  for (const auto& [inputs, size] : {std::pair{1u, 40'000u}, {300u, 20u}}) {
    const auto last_round = [&](std::size_t threads) {
      AdaptiveRounds rounds(inputs);
      const Inputs options = seeded(
          {.count = inputs, .k = 30, .max_length = 3, .temperature = 0.3, .threads = threads});
      std::shared_ptr<Search> round;
      for (int number = 0; number < 3; ++number) {
        round = run(rounds.start_round(options, std::vector<AdaptiveRounds::Tokens>(inputs)),
                    sliding(logits, size));
        rounds.absorb_round();
      }
      return fingerprint(round->outcomes());
    };
    CHECK(last_round(1) == last_round(4));
  }
}

}  // namespace
