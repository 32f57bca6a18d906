// Each kernel against a scalar twin, in every dtype, at odd lengths and alignments.
#include <algorithm>
#include <numeric>
#include <random>

#include "check.hpp"
#include "rows.hpp"
#include "rows/child_stream.hpp"
#include "rows/perturbed_row.hpp"

namespace {

using namespace sbs;
using namespace sbs::rows;

TEST(scan) {
  for_rows([](Values row) {
    std::vector<double> maxima(divide_up(row.size, kTile)), sums(maxima.size());
    kernels().scan(row, softmax, maxima.data(), sums.data());
    for (std::size_t t = 0; t < maxima.size(); ++t) {
      const auto tile = read_all(row.slice(t * kTile, kTile));
      CHECK(maxima[t] == std::ranges::max(tile));
      double sum = 0;
      for (const double logit : tile) sum += weight(logit, maxima[t]);
      CHECK(is_close(sums[t], sum, row.dtype));
    }
  });
}

TEST(scan_finds_nan_and_infinity) {
  for (const float bad : {std::numeric_limits<float>::quiet_NaN(), HUGE_VALF}) {
    for (const float background : {0.0f, -HUGE_VALF}) {
      for (std::size_t position = 0; position < 300; ++position) {
        std::vector<float> row(300, background);
        row[position] = bad;
        double maxima[2], sums[2];
        kernels().scan({row.data(), row.size(), DType::float32}, softmax, maxima, sums);
        CHECK(std::isnan(sums[position / kTile]) && !std::isnan(sums[1 - position / kTile]));
      }
    }
  }
}

TEST(weigh_drop_and_best) {
  for_rows([](Values row) {
    const Values tile = row.slice(0, kTile);
    std::vector<double> left = read_all(tile);
    std::uint16_t excluded[kLine] = {};
    const auto take = [&](std::size_t i) {
      excluded[i / kLine] |= 1 << i % kLine;
      left[i] = -kInfinity;
    };
    for (std::size_t i = 2; i < tile.size; i += 3) take(i);

    TileWeights weighed, afresh;
    kernels().weigh(tile, excluded, softmax, weighed);
    CHECK(weighed.max == std::ranges::max(left));
    const Values weights{weighed.weights, tile.size, weighed.dtype};
    for (std::size_t i = 0; i < tile.size; ++i) {
      CHECK(is_close(weights[i], weight(left[i], weighed.max), row.dtype));
    }
    if (left[0] < weighed.max) {
      take(0);
      kernels().drop(weighed, 0);
      kernels().weigh(tile, excluded, softmax, afresh);
      CHECK(weighed.sum == afresh.sum && std::ranges::equal(weighed.columns, afresh.columns));
    }

    const TileBest best = kernels().best(tile, excluded);
    CHECK(best.position == std::ranges::max_element(left) - left.begin());
    take(best.position);
    CHECK(best.runner_up == std::ranges::max(left));
  });
}

TEST(choose) {
  std::mt19937_64 random(2);
  for (int trial = 0; trial < 5000; ++trial) {
    double weights[kLine], sums[kLine];
    for (double& weight : weights) weight = random() % 2 ? to_uniform(random()) : 0;
    weights[random() % kLine] = 1;
    std::partial_sum(weights, weights + kLine, sums);
    const double uniform = to_uniform(random());
    const std::size_t expected = std::ranges::upper_bound(sums, uniform * sums[kLine - 1]) - sums;
    CHECK(kernels().choose(weights, uniform) == expected);
    for (const std::uint64_t bits : {0ull, ~0ull}) {
      CHECK(weights[kernels().choose(weights, to_uniform(bits))] > 0);
    }
  }
}

TEST(extreme_random_bits) {
  for (const std::size_t size : {2, 40, 70'000}) {
    for (const std::uint64_t bits : {0ull, ~0ull}) {
      std::vector<float> logits(size, -HUGE_VALF);
      logits[size / 2] = 0;
      SamplingScratch scratch;
      Workers workers(1);
      RowSampler sampler;
      sampler.row.reset({logits.data(), size, DType::float32}, softmax.floor);
      CHECK(!std::isnan(sampler.open(softmax, {}, scratch, workers)));
      CHECK(sampler.draw([&](std::size_t) { return to_uniform(bits); }, scratch) == size / 2);
      CHECK(std::isfinite(Gumbel::inverse_cdf(to_uniform(bits))));
    }
  }
}

TEST(top_k) {
  for_rows([](Values row) {
    std::vector<std::uint32_t> order(row.size);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](std::uint32_t i) { return row[i]; });
    TopK top_k;
    for (const std::size_t k : {1u, row.size / 40 + 1, row.size}) {
      const auto expected = std::span(order).first(k);
      CHECK(std::ranges::equal(top_k.select(row, k), expected, {}, &Ranked::index));
    }
  });
}

TEST(bands) {
  for_rows([](Values row) {
    std::vector<double> logits(row.size + 2 * kLine), weights(logits.size()), expected;
    std::vector<std::uint32_t> ends(divide_up(row.size, kTile));
    Band band{logits.data(), weights.data(), ends.data(), 0, {}, 0, 0, 0};
    kernels().gather_band(row, {-2.1, 4.1, 1, nullptr}, softmax, 5, band);
    double mass = 0, mass_from_one = 0;
    for (const double logit : read_all(row)) {
      if (logit < -2.1 || logit >= 4.1) continue;
      expected.push_back(logit);
      mass += weight(logit, 5);
      mass_from_one += logit >= 1 ? weight(logit, 5) : 0;
    }
    CHECK(read_all({band.logits, band.size, band.dtype}) == expected);
    CHECK(is_close(band.mass, mass, row.dtype));
    CHECK(is_close(kernels().mass_from(band, 1), mass_from_one, row.dtype));
    std::vector<double> masses(ends.size());
    kernels().tile_masses_from(band, 1, masses.size(), masses.data());
    for (std::size_t t = 0; t < masses.size(); ++t) {
      double in_tile = 0;
      for (const double logit : read_all(row.slice(t * kTile, kTile))) {
        in_tile += logit >= 1 && logit < 4.1 ? weight(logit, 5) : 0;
      }
      CHECK(is_close(masses[t], in_tile, row.dtype));
    }
    if (expected.empty()) return;
    CHECK(band.min == std::ranges::min(expected) && band.max == std::ranges::max(expected));
  });
}

TEST(perturbed_scores_and_their_bounds) {
  for_rows([](Values row) {
    const Noise noise = Noise::of_root(row.size);
    const PerturbedRow perturbed(row, softmax, 16, noise);
    PerturbingScratch scratch;
    Workers workers(1);
    const auto scores = read_all(perturbed.scores(0, row.size, scratch));
    const auto bounds = read_all(perturbed.bounds(1, scratch, workers));
    for (std::size_t i = 0; i < row.size; ++i) {
      const double uniform = noise.for_token(i);
      const double score = (row[i] - 16) / kTemperature + Gumbel::inverse_cdf(uniform);
      CHECK(scores[i] == score || std::abs(scores[i] - score) < 1e-13);
      const double slack = bounds[i] - score;
      CHECK(score == -kInfinity || (slack > 0 && (slack < 0.2 || uniform < 0.8)));
    }
    CHECK(perturbed.scores(row.size - 1, 1, scratch)[0] == scores.back());
    for (const std::size_t fold : {2, 16}) {
      const auto folded = read_all(perturbed.bounds(fold, scratch, workers));
      std::size_t members = 0;
      for (std::uint32_t group = 0; group < folded.size(); ++group) {
        std::uint32_t tokens[kLine] = {};
        const std::size_t count = perturbed.members({&group, 1}, fold, tokens);
        const Values listed = perturbed.scores_of(tokens, count, scratch);
        double highest = -kInfinity;
        for (std::size_t i = 0; i < count; ++i, ++members) {
          CHECK(listed[i] == scores[tokens[i]]);
          highest = std::max(highest, bounds[tokens[i]]);
        }
        CHECK(folded[group] == highest);
      }
      CHECK(members == row.size);
    }
  });
}

TEST(gumbel_functions) {
  const auto agree = [](GumbelFunction function, double a, double b, double c, double expected) {
    std::vector<double> first(kLine, a), second(kLine, b), third(kLine, c);
    kernels().map_gumbel(function, {first.data()}, {second.data()}, {third.data()}, kLine,
                         first.data());
    return first[9] == expected || std::abs(first[9] / expected - 1) < 1e-13;
  };
  for (const double x : {-kInfinity, -1e300, -3.0, -1e-200, 0.3, 0.9, 20.0, 705.0, 1e300}) {
    CHECK(agree(GumbelFunction::cdf, x, 0, 1, Gumbel::cdf(x)));
    CHECK(agree(GumbelFunction::log_survival, x, 0, 1, Gumbel::log_survival(x)));
    CHECK(agree(GumbelFunction::truncate, x, 0, 0, Gumbel::truncate(x, 0)));
    const double g = -std::abs(x);
    CHECK(agree(GumbelFunction::shift_maximum, g, 0, 2, Gumbel::shift_maximum(g, 0, 2)));
  }
  for (const double u : {0.0, 5e-324, 1e-9, 0.5, 1 - 1e-16, 1.0}) {
    CHECK(agree(GumbelFunction::inverse_cdf, u, 0, 1, Gumbel::inverse_cdf(u)));
  }
}

}  // namespace
