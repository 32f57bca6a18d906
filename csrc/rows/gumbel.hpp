// The Gumbel formulas on single numbers.
#pragma once

#include <cmath>

#include "simd/formulas.hpp"

namespace sbs {

struct ScalarMath {
  static double abs(double x) { return std::fabs(x); }
  static double exp(double x) { return std::exp(x); }
  static double expm1(double x) { return std::expm1(x); }
  static double log(double x) { return std::log(x); }
  static double log1p(double x) { return std::log1p(x); }
  static double select(bool test, double a, double b) { return test ? a : b; }
};

using Gumbel = GumbelFormulas<double, ScalarMath>;

}  // namespace sbs
