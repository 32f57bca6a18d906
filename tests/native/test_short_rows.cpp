// The kernels for short rows, each against a scalar twin.
#include <random>

#include "check.hpp"
#include "rows/child_stream.hpp"

namespace {

using namespace sbs;

const Softmax kSoftmax{.floor = -6, .temperature = 0.7, .inverse_temperature = 1 / 0.7};

// Each row ends where its memory does, so that a sanitizer sees any read past it.
template <class Real>
struct RandomRows {
  std::vector<std::vector<Real>> values;
  std::vector<ShortRow> rows;

  RandomRows(std::size_t count, std::size_t longest, bool is_ragged) {
    std::mt19937 random(static_cast<unsigned>(count + longest));
    std::normal_distribution<Real> normal(0, 3);
    for (std::size_t r = 0; r < count; ++r) {
      auto& row = values.emplace_back(is_ragged ? 1 + random() % longest : longest);
      for (Real& value : row)
        value = random() % 6 ? std::round(8 * normal(random)) / 8 : -HUGE_VALF;
      row[random() % row.size()] = 1;
      const DType dtype = sizeof(Real) == 4 ? DType::float32 : DType::float64;
      rows.push_back({{row.data(), row.size(), dtype}, &kSoftmax, nullptr});
    }
  }
};

template <class Check>
void for_rows(bool may_be_ragged, const Check& check) {
  for (const std::size_t count : {1, 7, 16, 33, 64}) {
    for (const std::size_t size : {1, 3, 16, 17, 100, 128, 129, 256}) {
      for (const bool is_ragged : {false, may_be_ragged}) {
        check(RandomRows<float>(count, size, is_ragged).rows);
        check(RandomRows<double>(count, size, is_ragged).rows);
      }
    }
  }
}

// The logits that are not masks, highest first.
std::vector<double> ranked_logits(Values row) {
  std::vector<double> logits;
  for (std::size_t i = 0; i < row.size; ++i) {
    if (row[i] >= kSoftmax.floor) logits.push_back(row[i]);
  }
  std::ranges::sort(logits, std::greater{});
  return logits;
}

double total_weight(std::span<const double> ranked) {
  double total = 0;
  for (const double logit : ranked) total += std::exp((logit - ranked[0]) / kSoftmax.temperature);
  return total;
}

TEST(lanes_draw_what_a_stream_by_itself_does) {
  for_rows(true, [](const std::vector<ShortRow>& rows) {
    Streams lanes = {};
    std::uint16_t excluded[Streams::kMaxRows][kLine] = {};
    std::vector<ChildStream> alone(rows.size());
    SamplingScratch scratch;
    Workers workers(1);
    for (std::size_t r = 0; r < rows.size(); ++r) {
      lanes.rows[r] = rows[r];
      lanes.noise[r] = Noise::of_root(r);
      lanes.parent_log_prob[r] = -0.5 * r;
      lanes.gumbel[r] = lanes.parent_log_prob[r] + r % 5;
      lanes.cutoff[r] = lanes.gumbel[r] - 1 - r % 3;
      alone[r].sampler.row.reset(rows[r].logits, kSoftmax.floor);
      alone[r].sampler.open(kSoftmax, {}, scratch, workers);
      alone[r].start(lanes.parent_log_prob[r], lanes.noise[r], lanes.gumbel[r]);
    }
    for (int draw = 0; draw < 5; ++draw) {
      (draw == 0 ? kernels().short_rows.draw_first : kernels().short_rows.draw_later)(lanes,
                                                                                      rows.size());
      for (std::size_t r = 0; r < rows.size(); ++r) {
        ChildStream& stream = alone[r];
        CHECK((lanes.weight_left[r] == 0) == stream.sampler.empty());
        if (stream.sampler.empty()) continue;
        const std::uint32_t index = stream.draw(scratch);
        CHECK(lanes.index[r] == index && lanes.gumbel[r] == stream.gumbel());
        CHECK(lanes.log_prob[r] == stream.sampler.log_prob(index));
        stream.advance(index, -kInfinity, scratch);
        CHECK(stream.gumbel() < lanes.cutoff[r] || !(lanes.lead[r] < 0));
        ExcludedBits::add(excluded[r], index);
        lanes.rows[r].excluded = excluded[r];
        lanes.draw[r] = draw + 1;
      }
    }
  });
}

TEST(next_gumbel) {
  std::mt19937_64 random(1);
  for (const double previous : {-1e17, -800.0, -3.0, 0.0, 2.0, 900.0}) {
    for (const double weight : {1e-100, 0.3, 200.0}) {
      const double uniform = to_uniform(random());
      const double expected = Gumbel::truncate(Gumbel::inverse_cdf(uniform, weight) - 1, previous);
      const double actual = kernels().short_rows.next_gumbel(previous, -1, weight, uniform);
      CHECK(actual <= previous && std::abs(actual - expected) < 1e-14 * (1 + std::abs(expected)));
    }
  }
}

TEST(cut) {
  for_rows(true, [](const std::vector<ShortRow>& rows) {
    std::vector<Cut> cuts;
    for (std::size_t r = 0; r < rows.size(); ++r) {
      cuts.push_back({static_cast<double>(r % 4 * r), r % 3 ? 0.0154 * r + 0.003 : 1, 0, 0});
    }
    kernels().short_rows.cut(rows.data(), rows.size(), cuts.data());
    for (std::size_t r = 0; r < rows.size(); ++r) {
      std::vector<double> kept = ranked_logits(rows[r].logits);
      const auto keep_from = [&](double lowest) {
        std::erase_if(kept, [&](double x) { return x < lowest; });
      };
      if (cuts[r].top_k > 0 && cuts[r].top_k < kept.size()) keep_from(kept[cuts[r].top_k - 1]);
      std::size_t count = 1;
      while (count < kept.size() &&
             (cuts[r].top_p == 1 ||
              total_weight({kept.data(), count}) < cuts[r].top_p * total_weight(kept))) {
        ++count;
      }
      keep_from(kept[count - 1]);
      const auto reaches = [&](double logit) { return logit >= cuts[r].floor; };
      CHECK(std::ranges::count_if(ranked_logits(rows[r].logits), reaches) == std::ssize(kept));
      CHECK(cuts[r].max == kept[0] && cuts[r].floor >= kSoftmax.floor);
    }
  });
}

TEST(scan_count_filter_and_lane_top_k) {
  for_rows(false, [](const std::vector<ShortRow>& rows) {
    const std::size_t count = rows.size(), size = rows[0].logits.size;
    std::vector<double> max(count + kLine), log_total(count + kLine);
    std::vector<float> gaps(count * kLine), offsets(count);
    kernels().short_rows.scan(rows.data(), count, {max.data(), log_total.data(), gaps.data()});
    constexpr float kCutoff = -2.01f;
    std::vector<std::uint32_t> reaching;
    std::vector<std::vector<double>> scores(count);
    std::size_t columns = 0;
    for (std::size_t r = 0; r < count; ++r) {
      const std::vector<double> ranked = ranked_logits(rows[r].logits);
      CHECK(max[r] == ranked[0] && std::abs(log_total[r] - std::log(total_weight(ranked))) < 1e-6);
      offsets[r] = -0.25f * (r % 5);
      std::uint32_t reached = 0;
      for (std::uint32_t i = 0; i < size; ++i) {
        const double logit = rows[r].logits[i];
        scores[r].push_back(logit < kSoftmax.floor
                                ? -kInfinity
                                : (logit - max[r]) / kSoftmax.temperature + offsets[r]);
        if (scores[r][i] < kCutoff) continue;
        reaching.push_back(r * kTile + i);
        reached |= 1 << i % kLine;
      }
      columns += std::popcount(reached);
    }
    const auto scored = [&](std::size_t first, std::size_t number) {
      return ScoredRows{&rows[first], &max[first], &gaps[first * kLine], &offsets[first], number};
    };
    CHECK(kernels().short_rows.count_columns(scored(0, count), kCutoff) == columns);
    std::vector<std::uint32_t> scratch(count), found(count * size + kLine);
    found.resize(kernels().short_rows.filter(scored(0, count), kCutoff, count * size,
                                             scratch.data(), found.data()));
    CHECK(found == reaching);

    std::vector<ScoredRows> beams;
    for (std::size_t r = 0; r < count; r += 4)
      beams.push_back(scored(r, std::min(count - r, 1 + r % 3)));
    LaneTopK top_k{.places = 1 + count % 16, .item_bits = 10, .index_bits = 8, .keys = {}};
    kernels().short_rows.fill_lane_top_k(beams.data(), beams.size(), top_k);
    for (std::size_t b = 0; b < beams.size(); ++b) {
      std::vector<double> best(top_k.places, -kInfinity);
      for (std::size_t r = 0; r < beams[b].count; ++r)
        best.insert(best.end(), scores[4 * b + r].begin(), scores[4 * b + r].end());
      std::ranges::sort(best, std::greater{});
      for (std::size_t place = 0; place < top_k.places; ++place) {
        const std::uint32_t key = top_k.keys[place][b];
        CHECK((key >= LaneTopK::kEmpty) == (best[place] == -kInfinity));
        CHECK(key >= LaneTopK::kEmpty ||
              std::abs(scores[4 * b + (key >> 8 & 3)][key & 255] - best[place]) < 1e-2);
      }
    }
  });
}

}  // namespace
