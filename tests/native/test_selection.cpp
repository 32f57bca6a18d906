// The kernels of the flat functions against scalar twins.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "check.hpp"
#include "sampling/top_k.hpp"
#include "simd/dispatch.hpp"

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
  for (std::size_t count = 1; count <= kMostGraded; count += 1 + count / 9) {
    std::vector<double> values(divide_up(count, kLine) * kLine, -kInfinity);
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = random() % 50 ? random() % 1000 : random() % 2 ? kInfinity : -kInfinity;
    }
    std::vector<std::uint32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](std::size_t i) { return values[i]; });
    SortKeys sorted;
    kernels().sort_by_grade(values.data(), count, sorted);
    for (std::size_t i = 0; i < count; ++i) CHECK(sorted.keys[i] % kMostGraded == order[i]);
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

}  // namespace
