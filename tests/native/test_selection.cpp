// The kernels of the flat functions against scalar twins.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "check.hpp"
#include "constraints/rules.hpp"
#include "rows/perturbed_row.hpp"
#include "simd/search/dispatch.hpp"

namespace {

using namespace sbs;

// Values of every magnitude and of both signs, those near 1, and all that are special.
std::vector<double> every_kind_of_double() {
  std::vector<double> values = {0, -0.0, 1, 5e-324, kInfinity, -kInfinity, std::nan(""), 745, -709};
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> unit(-1, 1);
  while (values.size() < 4000 * kLine) {
    const double x = unit(random);
    const double kinds[] = {x, 40 * x, 750 * x, std::ldexp(x, int(random() % 2098) - 1074),
                            1 - std::ldexp(x, -int(random() % 53))};
    values.push_back(kinds[random() % std::size(kinds)]);
  }
  return values;
}

TEST(gumbel_functions_are_accurate_everywhere) {
  const std::vector<double> xs = every_kind_of_double(), zeros(kLine, 0), ones(kLine, 1);
  // `exact(x)` gives the result, and the size of which it may lose a few last places.
  const auto check = [&](GumbelFunction function, const auto& exact) {
    std::vector<double> out(xs.size());
    kernels().map_gumbel(function, {xs.data()}, {zeros.data(), 0}, {ones.data(), 0}, xs.size(),
                         out.data());
    for (std::size_t i = 0; i < xs.size(); ++i) {
      const auto [result, size] = exact(static_cast<long double>(xs[i]));
      CHECK(std::isnan(result) ? std::isnan(out[i])
                               : out[i] == static_cast<double>(result) ||
                                     std::abs(out[i] - result) <= 0x2p-52 * size + 1e-323);
    }
  };
  check(GumbelFunction::cdf, [](long double x) {
    const long double result = std::exp(-std::exp(-x));
    return std::pair(result, result * (1 + std::exp(-x)));
  });
  check(GumbelFunction::inverse_cdf, [](long double u) {
    const long double result = -std::log(std::abs(std::log(u)));
    return std::pair(result, std::abs(result) + 0.5L);
  });
  check(GumbelFunction::log_survival, [](long double x) {
    const long double arrival = std::exp(-x);
    const long double result = x > 100       ? -x
                               : arrival < 1 ? std::log(-std::expm1(-arrival))
                                             : std::log1p(-std::exp(-arrival));
    return std::pair(result, -result * (1 + arrival));
  });
  check(GumbelFunction::truncate, [](long double g) {
    const long double result = std::min(g, 0.0L) - std::log1p(std::exp(-std::abs(g)));
    return std::pair(result, -result);
  });
}

TEST(sort_by_grade) {
  std::mt19937 random(2);
  for (std::size_t count = 1; count <= kMaxGraded; count += 1 + count / 9) {
    std::vector<double> values(divide_up(count, kLine) * kLine, -kInfinity);
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = random() % 50 ? random() % 1000 : random() % 2 ? kInfinity : -kInfinity;
    }
    std::vector<std::uint32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](std::size_t i) { return values[i]; });
    SortKeys sorted;
    kernels().sort_by_grade(values.data(), count, sorted);
    for (std::size_t i = 0; i < count; ++i) CHECK(sorted.keys[i] % kMaxGraded == order[i]);
  }
}

TEST(the_sort_is_stable_on_any_values) {
  std::mt19937 random(3);
  std::normal_distribution<double> normal;
  const std::function<double(double)> shapes[] = {
      [](double x) { return x; },
      [](double x) { return std::round(x); },
      [](double x) { return x > 3    ? 1e9
                            : x < -1 ? -1e30
                                     : x; },
      [](double x) { return x > 3.5 ? x : -kInfinity; },
      [](double x) { return std::ldexp(x, static_cast<int>(600 * x)); },
      [](double x) { return x * 1e-320; }};
  TopK top_k;
  for (const auto& shape : shapes) {
    for (const std::size_t count : {2, 24, 25, 700, 4096, 4097, 30'000}) {
      std::vector<double> values(count);
      std::vector<Ranked> items;
      for (double& value : values) items.emplace_back(value = shape(normal(random)), items.size());
      auto expected = items;
      std::ranges::stable_sort(expected, std::greater{}, &Ranked::value);
      for (const std::size_t k : {std::size_t{1}, count / 9 + 1, count / 2, count}) {
        const auto is_best = [&](std::span<const Ranked> found) {
          return std::ranges::equal(found, std::span(expected).first(k), {}, &Ranked::index,
                                    &Ranked::index);
        };
        auto sorted = items;
        top_k.sort(sorted, k);
        CHECK(is_best(std::span(sorted).first(k)));
        const Values row(values.data(), count, DType::float64);
        CHECK(is_best(top_k.select(row, k)));
        double& spoiled = values[random() % count];
        const double kept = std::exchange(spoiled, std::nan(""));
        CHECK(top_k.select(row, k).empty());
        spoiled = kept;
      }
    }
  }
}

TEST(select_survives_a_sample_that_misleads) {
  TopK top_k;
  for (std::size_t period = 2; period < 40; ++period) {
    std::vector<float> row(20'000);
    for (std::size_t i = 0; i < row.size(); ++i) row[i] = i % period ? -1.0f * i : 1e6f - i;
    auto expected = row;
    std::ranges::sort(expected, std::greater{});
    for (const std::size_t k : {2000, 6000}) {
      CHECK(std::ranges::equal(top_k.select({row.data(), row.size(), DType::float32}, k),
                               std::span(expected).first(k), {}, &Ranked::value));
    }
  }
}

// Rows of a few distinct values, which every dtype holds exactly. They end where the memory does.
struct TiedRows {
  TiedRows(std::size_t rows, std::size_t size, DType dtype, std::mt19937& random)
      : stride((size + 3) * item_size(dtype)), memory(rows * stride - 3 * item_size(dtype)) {
    block = {{memory.data(), size, dtype}, static_cast<std::ptrdiff_t>(stride), rows};
    for (std::size_t r = 0; r < rows; ++r) {
      for (std::size_t i = 0; i < size; ++i) set(r, i, kLevels[random() % (r % 6 + 2)]);
    }
  }

  // A value as a float, a float16 and a bfloat16.
  struct Level {
    float value;
    std::uint16_t float16, bfloat16;
  };
  static constexpr Level kNan{std::numeric_limits<float>::quiet_NaN(), 0x7e00, 0x7fc0};
  static constexpr Level kLevels[] = {{-HUGE_VALF, 0xfc00, 0xff80}, {0, 0, 0},
                                      {-0.0f, 0x8000, 0x8000},      {1, 0x3c00, 0x3f80},
                                      {-2, 0xc000, 0xc000},         {2, 0x4000, 0x4000},
                                      {4, 0x4400, 0x4080}};

  void set(std::size_t r, std::size_t i, const Level& level) {
    const DType dtype = block.first.dtype;
    const double wide = level.value;
    const void* sources[] = {&level.float16, &level.bfloat16, &level.value, &wide};
    std::memcpy(&memory[r * stride + i * item_size(dtype)], sources[static_cast<int>(dtype)],
                item_size(dtype));
  }

  Values row(std::size_t r) const {
    return {&memory[r * stride], block.first.size, block.first.dtype};
  }

  std::vector<std::int64_t> order(std::size_t r) const {
    std::vector<std::int64_t> indices(block.first.size);
    std::iota(indices.begin(), indices.end(), 0);
    std::ranges::stable_sort(indices, std::greater{}, [&](std::size_t i) { return row(r)[i]; });
    return indices;
  }

  std::size_t stride;
  std::vector<std::byte> memory;
  RowBlock block;
};

template <class Check>
void for_tied_rows(std::initializer_list<std::size_t> sizes, const Check& check) {
  std::mt19937 random(4);
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (const std::size_t size : sizes) {
      for (const std::size_t count : {1, 9, 16}) {
        TiedRows rows(count, size, dtype, random);
        check(rows, size, random);
      }
    }
  }
}

TEST(first_highest) {
  for_tied_rows({1, 15, 16, 17, 33, 512, 513, 1500},
                [](TiedRows& rows, std::size_t size, auto& random) {
                  for (std::size_t r = 0; r < rows.block.rows; ++r) {
                    if (r % 2)
                      rows.set(r, r == 1 ? size - 1 : random() % size, TiedRows::kLevels[6]);
                    CHECK(std::cmp_equal(kernels().first_highest(rows.row(r)), rows.order(r)[0]));
                    rows.set(r, r == 2 ? size - 1 : random() % size, TiedRows::kNan);
                    CHECK(kernels().first_highest(rows.row(r)) == size);
                  }
                });
}

TEST(select_across) {
  for_tied_rows(
      {1, 2, 15, 16, 17, 50, kMaxShortRow}, [](TiedRows& rows, std::size_t size, auto& random) {
        ColumnMemory staged, best;
        const std::size_t count = rows.block.rows;
        std::vector<std::int64_t> indices(count * size);
        const Values columns = kernels().to_columns(rows.block, staged);
        for (std::size_t k = 1; k <= size; k += k < 6 ? 1 : std::max<std::size_t>(size - k, 1)) {
          CHECK(kernels().select_across(columns, count, k, indices.data(), best.bytes) == 0);
          for (std::size_t r = 0; r < count; ++r) {
            const auto order = rows.order(r);
            for (std::size_t j = 0; j < k; ++j) {
              const double value = Values(best.bytes, count * k, columns.dtype)[r * k + j];
              CHECK(indices[r * k + j] == order[j] && value == rows.row(r)[order[j]]);
              CHECK(std::signbit(value) == std::signbit(rows.row(r)[order[j]]));
            }
          }
        }
        const std::size_t bad = random() % count;
        rows.set(bad, random() % size, TiedRows::kNan);
        const std::uint32_t with_nan = kernels().select_across(
            kernels().to_columns(rows.block, staged), count, 1, indices.data(), best.bytes);
        CHECK(with_nan % (1u << count) == 1u << bad);
      });
}

TEST(normalize_and_perturb_across) {
  for_tied_rows({1, 2, 17, 128}, [](TiedRows& rows, std::size_t size, auto& random) {
    ColumnMemory staged, perturbed;
    double maxima[kLine], log_totals[kLine];
    std::uint64_t streams[kLine];
    for (std::size_t r = 0; r < kLine; ++r) streams[r] = Noise::of_root(r).token_words(0);
    const Values columns = kernels().to_columns(rows.block, staged);
    for (const double temperature : {0.7, 1e-40}) {
      const Softmax softmax = make_softmax(temperature);
      kernels().normalize_across(columns, rows.block.rows, softmax, maxima, log_totals);
      const Values scores = kernels().perturb_across(columns, softmax, maxima, streams, perturbed);
      for (std::size_t r = 0; r < rows.block.rows; ++r) {
        const Values row = rows.row(r);
        const double max = row[rows.order(r)[0]];
        CHECK(max == -kInfinity ? log_totals[r] == max : maxima[r] == max);
        PerturbingScratch scratch;
        const Values alone =
            PerturbedRow(row, softmax, maxima[r], Noise::of_root(r)).scores(0, size, scratch);
        double total = 0;
        for (std::size_t i = 0; i < size; ++i) {
          total += std::exp((row[i] - max) / temperature);
          CHECK(scores[i * kLine + r] == alone[i]);
        }
        CHECK(max == -kInfinity || std::abs(log_totals[r] - std::log(total)) < 5e-7);
      }
    }
    for (const auto& level : {TiedRows::kNan, {HUGE_VALF, 0x7c00, 0x7f80}}) {
      TiedRows spoiled(rows.block.rows, size, rows.block.first.dtype, random);
      const std::size_t bad = random() % rows.block.rows;
      spoiled.set(bad, random() % size, level);
      kernels().normalize_across(kernels().to_columns(spoiled.block, staged), rows.block.rows, {},
                                 maxima, log_totals);
      for (std::size_t r = 0; r < rows.block.rows; ++r)
        CHECK(std::isnan(log_totals[r]) == (r == bad));
    }
  });
}

}  // namespace
