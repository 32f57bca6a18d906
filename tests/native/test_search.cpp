// Whole searches: their law, and the same bits on any number of threads.
#include <random>

#include "batch/native.hpp"
#include "check.hpp"
#include "flat/flat.hpp"
#include "search/likeliest.hpp"
#include "search/stochastic.hpp"
#include "search/workspace.hpp"

namespace {

using namespace sbs;
using BeamList = std::vector<std::unique_ptr<Beam>>;

const Rules rules{make_softmax(1)};

std::vector<float> normal_logits(std::size_t count) {
  std::mt19937 random(3);
  std::normal_distribution<float> normal(0, 2);
  std::vector<float> logits(count);
  for (float& logit : logits) logit = normal(random);
  return logits;
}

// Overlapping rows, so that a small array serves many.
Logits sliding(const std::vector<float>& logits, std::size_t size) {
  return {{logits.data(), size, DType::float32}, sizeof(float)};
}

BeamList make_beams(bool stochastic, std::size_t inputs, const Input& input, double top_p = 1,
                    const Rules& chosen = rules) {
  BeamList beams;
  for (std::size_t seed = 0; seed < inputs; ++seed) {
    if (stochastic) {
      const StochasticBeam::Options options{{.top_p = top_p}};
      beams.push_back(std::make_unique<StochasticBeam>(chosen, input, options, seed));
    } else {
      beams.push_back(std::make_unique<LikeliestBeam>(chosen, input, LikeliestBeam::Options{}));
    }
  }
  return beams;
}

void run(const BeamList& beams, const Logits& logits, std::size_t threads) {
  Team team(threads);
  for (Lockstep search(beams); !search.done();) search.advance(logits, team, team.lead());
}

std::vector<double> fingerprint(const BeamList& beams) {
  std::vector<double> numbers;
  for (const auto& beam : beams) {
    for (const Prefix& leaf : beam->leaves())
      numbers.insert(numbers.end(), {leaf.score, leaf.log_prob});
  }
  CHECK(!numbers.empty());
  return numbers;
}

TEST(ordered_law_of_three_draws_at_depth_three) {
  constexpr std::size_t kTrials = 40'000;
  std::vector<float> logits(300, -HUGE_VALF);  // two tiles
  logits[4] = std::log(0.6f);
  logits[290] = std::log(0.4f);
  const BeamList beams = make_beams(true, kTrials, {3, 3});
  run(beams, {{logits.data(), logits.size(), DType::float32}, 0}, 2);

  std::vector<double> counts(512);
  for (const auto& beam : beams) {
    std::size_t bits = 0;  // one for each token of each leaf
    for (const Prefix& leaf : beam->leaves()) {
      for (NodeId id = leaf.node; id != kRoot; id = beam->history()[id].parent) {
        bits = 2 * bits + (beam->history()[id].token == 290);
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
  const std::size_t shapes[][3] = {
      {40, 8, 4000}, {1, 50, 40'000}, {2, 3000, 30}, {1, 1, 1'500'000}};
  for (const auto& [inputs, k, size] : shapes) {
    for (const int kind : {0, 1, 2}) {
      const auto result = [&, inputs = inputs, k = k, size = size](std::size_t threads) {
        const BeamList beams = make_beams(kind > 0, inputs, {k, 4}, kind == 2 ? 0.9 : 1);
        run(beams, sliding(logits, size), threads);
        return fingerprint(beams);
      };
      CHECK(result(4) == result(1));
    }
  }
}

// Every sequence of three from 30 tokens, which are spread over the row.
std::shared_ptr<const Trie> cube_trie(std::uint32_t spacing) {
  std::vector<std::uint32_t> tokens;
  std::vector<std::int64_t> starts{0};
  for (std::uint32_t i = 0; i < 30 * 30 * 30; ++i) {
    for (const std::uint32_t digit : {i / 900, i / 30 % 30, i % 30})
      tokens.push_back(digit * spacing);
    starts.push_back(std::ssize(tokens));
  }
  return std::make_shared<Trie>(Trie::build(tokens, starts));
}

TEST(threads_share_a_trie) {
  const std::vector<float> logits = normal_logits(40'000);
  const Rules constrained{.softmax = rules.softmax, .constraint = cube_trie(1000)};
  for (const auto& [inputs, k] : {std::pair<std::size_t, std::size_t>{30, 200}, {1, 9000}}) {
    for (const bool stochastic : {true, false}) {
      const auto result = [&, inputs = inputs, k = k](std::size_t threads) {
        const BeamList beams = make_beams(stochastic, inputs, {k, 3}, 1, constrained);
        run(beams, sliding(logits, 30'000), threads);
        return fingerprint(beams);
      };
      CHECK(result(4) == result(1));
    }
  }
}

TEST(a_sampler_on_threads_draws_what_one_search_does) {
  const std::vector<float> logits = normal_logits(20'000);
  const Logits same_rows{{logits.data(), logits.size(), DType::float32}, 0};
  const Rules constrained{.softmax = rules.softmax, .constraint = cube_trie(600)};
  for (const Rules* chosen : {&rules, &constrained}) {
    for (const std::size_t inputs : {1, 8}) {
      std::vector<DrawnTree> trees;
      for (std::size_t seed = 0; seed < inputs; ++seed) trees.emplace_back(seed);
      for (int round = 0; round < 3; ++round) {
        BeamList beams;
        for (std::size_t seed = 0; seed < inputs; ++seed) {
          beams.push_back(std::make_unique<StochasticBeam>(
              *chosen, Input{200, 3}, StochasticBeam::Options{}, seed, &trees[seed]));
        }
        run(beams, same_rows, 4);
        for (std::size_t i = 0; i < inputs; ++i) {
          const auto& beam = static_cast<const StochasticBeam&>(*beams[i]);
          trees[i].absorb(beam.history(), beam.traces(), beam.leaves());
        }
      }
      const BeamList whole = make_beams(true, inputs, {600, 3}, 1, *chosen);
      run(whole, same_rows, 1);
      for (std::size_t i = 0; i < inputs; ++i) {
        CHECK(std::ranges::equal(trees[i].leaves(), whole[i]->leaves(), {}, &Prefix::score,
                                 &Prefix::score));
      }
    }
  }
}

TEST(threads_share_flat_functions) {
  constexpr std::size_t kBest = 20;
  const std::vector<float> logits = normal_logits(3'000'000);
  for (const Matrix matrix : {Matrix{sliding(logits, 3'000'000), 1}, {sliding(logits, 900), 900}}) {
    const auto result = [&](std::size_t threads) {
      Team team(threads);
      const std::size_t count = matrix.rows * kBest;
      std::vector<std::int64_t> indices(2 * count);
      std::vector<double> values(count);
      top_k(matrix, kBest, indices.data(), values.data(), team);
      gumbel_top_k(matrix, kBest, 1, 7, indices.data() + count, values.data(), team);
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

  bool decode(const BeamList& beams, std::size_t threads, bool interrupt = false) {
    const std::vector<std::byte> states(beams.size());
    const sbs_native_step native{SBS_NATIVE_STEP_VERSION, SBS_FLOAT32, 1, 500, step, this};
    return decode_natively(beams, native, {states.data(), 1}, threads, [&] { return interrupt; });
  }
};

TEST(native_steps_finish_fail_and_stop) {
  NativeModel model;
  const BeamList alone = make_beams(true, 60, {8, 10}), shared = make_beams(true, 60, {8, 10});
  CHECK(model.decode(alone, 1) && model.decode(shared, 4));
  CHECK(fingerprint(alone) == fingerprint(shared));
  CHECK(!model.decode(make_beams(true, 8, {2, 1'000'000'000}), 4, true));

  model.failing_from = 31;
  std::string message;
  try {
    model.decode(make_beams(false, 60, {8, 10}), 4);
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
