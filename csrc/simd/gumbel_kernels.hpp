// The Gumbel distribution on arrays. kernels.hpp says what the kernel does.
#pragma once

#include "simd/formulas.hpp"
#include "simd/loads.hpp"
#include "simd/vector_math.hpp"

namespace sbs {
namespace {

[[gnu::flatten]] void map_gumbel(GumbelFunction function, Operand first, Operand second,
                                 Operand third, std::size_t count, double* out) {
  using T = Batch<double>;
  using Gumbel = GumbelFormulas<T, VectorMath>;
  const auto map = [&](const auto& formula) {
    for (std::size_t i = 0; i < count; i += T::size) {
      const auto read = [i](Operand operand) { return load(operand.values + i * operand.step); };
      formula(read(first), read(second), read(third)).store_unaligned(out + i);
    }
  };
  // Two short chains of steps overlap from vector to vector, where one long chain does not.
  const auto map_in_turn = [&](const auto& inner, const auto& outer) {
    map(inner);
    first = {out};
    map(outer);
  };
  switch (function) {
    case GumbelFunction::cdf:
      return map_in_turn([](T x, T loc, T scale) { return Gumbel::exp((loc - x) / scale); },
                         [](T arrival, T, T) { return Gumbel::exp(-arrival); });
    case GumbelFunction::inverse_cdf:
      return map_in_turn(
          [](T u, T, T) { return Gumbel::abs(Gumbel::log(u)); },
          [](T arrival, T loc, T scale) { return loc - scale * Gumbel::log(arrival); });
    case GumbelFunction::log_survival:
      return map([](T x, T loc, T scale) { return Gumbel::log_survival((x - loc) / scale); });
    case GumbelFunction::truncate:
      return map([](T g, T bound, T) { return Gumbel::truncate(g, bound); });
    case GumbelFunction::shift_maximum:
      return map(
          [](T g, T maximum, T target) { return Gumbel::shift_maximum(g, maximum, target); });
  }
}

}  // namespace
}  // namespace sbs
