// The kernels of the flat functions against scalar twins.
#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "check.hpp"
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

}  // namespace
