// Whole searches: their law, and the same bits on any number of threads.
#include <numeric>
#include <random>

#include "batch/rounds.hpp"
#include "flat/flat.hpp"
#include "searches.hpp"

namespace {

using namespace sbs;
using namespace sbs::searches;

TEST(ordered_law_of_three_draws_at_depth_three) {
  constexpr std::size_t kTrials = 40'000;
  std::vector<float> logits(300, -HUGE_VALF);  // two tiles
  logits[4] = std::log(0.6f);
  logits[290] = std::log(0.4f);
  const auto search = run(start(true, {.count = kTrials, .k = 3, .max_length = 3, .threads = 2}),
                          {{logits.data(), logits.size(), DType::float32}, 0});

  std::vector<double> counts(512);
  for (const Outcome& outcome : search->outcomes()) {
    const History& history = *outcome.history;
    std::size_t bits = 0;  // one for each token of each leaf
    for (const Leaf& leaf : outcome.leaves) {
      for (NodeId id = leaf.node; history[id].parent != kNoNode; id = history[id].parent) {
        bits = 2 * bits + (history[id].token == 290);
      }
    }
    ++counts.at(bits);
  }
  const auto prob = [](unsigned leaf) { return 0.216 * std::pow(2.0 / 3, std::popcount(leaf)); };
  double chi_square = 0;
  for (unsigned bits = 0; bits < 512; ++bits) {
    const unsigned a = bits >> 6, b = bits >> 3 & 7, c = bits & 7;
    if (a == b || a == c || b == c) {
      CHECK(counts[bits] == 0);
      continue;
    }
    const double expected =
        kTrials * prob(a) * prob(b) / (1 - prob(a)) * prob(c) / (1 - prob(a) - prob(b));
    chi_square += std::pow(counts[bits] - expected, 2) / expected;
  }
  CHECK(chi_square < 440);  // 335 degrees of freedom, p = 1e-4
}

TEST(threads_share_inputs_rows_and_tiles) {
  const std::vector<float> logits = normal_logits(1'600'000);
  const std::uint32_t shapes[][3] = {
      {40, 8, 4000}, {1, 50, 40'000}, {2, 3000, 30}, {1, 1, 1'500'000}, {5000, 3, 9}};
  for (const auto& [inputs, k, size] : shapes) {
    for (const int kind : {0, 1, 2}) {
      const Options options{.count = inputs, .k = k, .max_length = 4, .top_p = kind == 2 ? 0.9 : 1};
      CHECK(ignores_threads(kind > 0, options, sliding(logits, size)));
    }
  }
}

// Every sequence of three from 30 tokens, which are spread over the row.
std::shared_ptr<const TrieView> cube_trie(std::uint32_t spacing) {
  std::vector<std::uint32_t> tokens;
  std::vector<std::int64_t> starts{0};
  for (std::uint32_t i = 0; i < 30 * 30 * 30; ++i) {
    for (const std::uint32_t digit : {i / 900, i / 30 % 30, i % 30})
      tokens.push_back(digit * spacing);
    starts.push_back(std::ssize(tokens));
  }
  return std::make_shared<TrieView>(std::make_shared<Trie>(Trie::build(tokens, starts)));
}

TEST(threads_share_a_trie) {
  const std::vector<float> logits = normal_logits(40'000);
  const auto trie = cube_trie(1000);
  for (const auto& [inputs, k] : {std::pair{30u, 200u}, {1u, 9000u}}) {
    for (const bool stochastic : {true, false}) {
      const Options options{.count = inputs, .k = k, .max_length = 3, .trie = trie};
      CHECK(ignores_threads(stochastic, options, sliding(logits, 30'000)));
    }
  }
}

TEST(a_sampler_on_threads_draws_what_one_search_does) {
  const std::vector<float> logits = normal_logits(20'000);
  const Logits same_rows{{logits.data(), logits.size(), DType::float32}, 0};
  for (const auto& trie : {std::shared_ptr<const TrieView>(), cube_trie(600)}) {
    for (const std::size_t inputs : {1, 8}) {
      const Options options{.count = inputs, .k = 600, .max_length = 3, .trie = trie, .threads = 4};
      Rounds rounds(seeded(options));
      int count = 0;
      for (; const auto round = rounds.start_round(600, 200); ++count) {
        run(round, same_rows);
        rounds.absorb_round();
      }
      CHECK(count == 3);
      CHECK(fingerprint(rounds.outcomes(0, 600)) ==
            fingerprint(run(start(true, options), same_rows)->outcomes()));
    }
  }
}

TEST(a_refused_step_changes_nothing_and_a_cut_changes_no_depth) {
  const std::vector<float> logits = normal_logits(2000);
  for (const bool stochastic : {true, false}) {
    const Options options{.count = 300, .k = 4, .max_length = 9, .end_tokens = {0}};
    const auto troubled = start(stochastic, options), plain = start(stochastic, options);
    for (std::size_t depth = 0; depth < 3; ++depth) {
      std::vector<float> spoilt = logits;
      spoilt[troubled->rows().size() - 1] = NAN;
      bool threw = false;
      try {
        troubled->advance(sliding(spoilt, 8));
      } catch (const std::invalid_argument&) {
        threw = true;
      }
      CHECK(threw && troubled->version() == depth);
      for (const auto& search : {troubled, plain}) search->advance(sliding(logits, 8));
    }
    for (const auto& search : {troubled, plain}) search->cut_off();
    CHECK(plain->done() && plain->depth() == 3 && plain->version() == 4);
    CHECK(fingerprint(troubled->outcomes()) == fingerprint(plain->outcomes()));
  }
}

TEST(history_follows_the_live_paths) {
  constexpr std::uint32_t kLength = 30'000, kBeam = 16;
  std::vector<float> logits = normal_logits(1000);
  std::mt19937 random(1);
  const auto search = start(false, {.k = kBeam, .max_length = kLength});
  std::size_t most = 0;
  while (!search->done()) {
    search->advance({{&logits[random() % 900], 20, DType::float32}, sizeof(float)});
    most = std::max(most, search->groups()[0]->history().size());
  }
  CHECK(most < 3 * kLength);  // and not kBeam * kLength
}

TEST(threads_share_flat_functions) {
  constexpr std::size_t kBest = 20;
  const std::vector<float> logits = normal_logits(3'000'000);
  for (const Matrix matrix : {Matrix{sliding(logits, 3'000'000), 1}, {sliding(logits, 900), 900}}) {
    const auto result = [&](std::size_t threads) {
      ThreadWorkspaces workspaces(threads);
      const std::size_t count = matrix.rows * kBest;
      std::vector<std::int64_t> indices(2 * count);
      std::vector<double> values(count);
      top_k(matrix, kBest, indices.data(), values.data(), workspaces);
      gumbel_top_k(matrix, kBest, 1, 7, indices.data() + count, values.data(), workspaces);
      return indices;
    };
    CHECK(result(4) == result(1));
  }
}

struct NativeModel {
  std::vector<float> logits = normal_logits(1000);
  std::int64_t failing_from = INT64_MAX;

  static int step(void* context, sbs_call* call) {
    const auto& model = *static_cast<const NativeModel*>(context);
    for (std::int64_t row = 0; row < call->rows; ++row) {
      auto& state = static_cast<std::uint8_t*>(call->state)[row];
      state += static_cast<std::uint8_t>(call->last[row]);
      std::copy_n(&model.logits[state], 500, static_cast<float*>(call->logits) + row * 500);
    }
    return call->input >= model.failing_from && call->depth == 3;
  }

  bool decode(Search& search, bool interrupt = false) {
    const std::vector<std::byte> states(search.inputs().size());
    const sbs_native_step native{SBS_NATIVE_STEP_VERSION, SBS_FLOAT32, 1, 500, step, this};
    return search.run_natively({native, states.data(), 1, [&] { return interrupt; }});
  }
};

TEST(native_steps_finish_fail_and_stop) {
  NativeModel model;
  const Options on_threads{.count = 1500, .k = 3, .max_length = 5, .threads = 4};
  const auto alone = start(true, {.count = 1500, .k = 3, .max_length = 5});
  const auto shared = start(true, on_threads);
  CHECK(model.decode(*alone) && model.decode(*shared));
  CHECK(fingerprint(alone->outcomes()) == fingerprint(shared->outcomes()));
  const auto endless = start(true, {.count = 8, .k = 2, .max_length = 1'000'000'000, .threads = 4});
  CHECK(!model.decode(*endless, true) && !endless->done());

  model.failing_from = 31;
  std::string message;
  try {
    model.decode(*start(false, on_threads));
  } catch (const NativeStepError& error) {
    message = error.what();
  }
  CHECK(message.ends_with("for input 31 at depth 3"));
}

TEST(workers_run_each_task_of_many_short_jobs_once) {
  Workers workers(4);
  std::vector<int> runs(9);
  for (int job = 1; job <= 3000; ++job) {
    workers.run(runs.size(), 2 + job % 3, [&](std::size_t task, std::size_t) { ++runs[task]; });
    CHECK(std::ranges::count(runs, job) == std::ssize(runs));
    if (job % 100 == 0) workers.dismiss();
  }
}

}  // namespace
