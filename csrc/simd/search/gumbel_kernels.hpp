// The Gumbel distribution on arrays. kernels.hpp says what the kernel does.
#pragma once

#include "simd/formulas.hpp"
#include "simd/loads.hpp"
#include "simd/search/kernels.hpp"
#include "simd/vector_math.hpp"

namespace sbs {
namespace {

[[gnu::flatten]] void map_gumbel(GumbelFunction function, Operand first, Operand second,
                                 Operand third, std::size_t count, double* out) {
  using T = Batch<double>;
  using Gumbel = GumbelFormulas<T, VectorMath>;
  // Sets `out` to `outer(inner(operands), operands)`. Two short chains of steps overlap from vector
  // to vector, where one long chain does not.
  const auto map = [&](const auto& inner, const auto& outer) {
    const auto at = [](Operand operand, std::size_t i) {
      return load(operand.values + i * operand.step);
    };
    for (std::size_t start = 0; start < count; start += kTile) {
      const std::size_t end = lesser(count, start + kTile);
      T halfway[kTile / T::size];
      for (std::size_t i = start; i < end; i += T::size) {
        halfway[(i - start) / T::size] = inner(at(first, i), at(second, i), at(third, i));
      }
      for (std::size_t i = start; i < end; i += T::size) {
        outer(halfway[(i - start) / T::size], at(first, i), at(second, i), at(third, i))
            .store_unaligned(out + i);
      }
    }
  };
  const auto arrival_of = [](T x, T loc, T scale) { return Gumbel::exp((loc - x) / scale); };
  const auto as_it_is = [](T result, T, T, T) { return result; };
  switch (function) {
    case GumbelFunction::cdf:
      return map(arrival_of, [](T arrival, T, T, T) { return Gumbel::exp(-arrival); });
    case GumbelFunction::inverse_cdf:
      return map([](T u, T, T) { return Gumbel::abs(Gumbel::log(u)); },
                 [](T arrival, T, T loc, T scale) { return loc - scale * Gumbel::log(arrival); });
    case GumbelFunction::log_survival:
      return map(arrival_of, [](T arrival, T x, T loc, T scale) {
        return Gumbel::log_survival((x - loc) / scale, arrival);
      });
    case GumbelFunction::truncate:
      return map([](T g, T bound, T) { return Gumbel::truncate(g, bound); }, as_it_is);
    case GumbelFunction::shift_maximum:
      return map([](T g, T maximum, T target) { return Gumbel::shift_maximum(g, maximum, target); },
                 as_it_is);
  }
}

void map_log(const double* values, std::size_t count, double* out) {
  for (std::size_t i = 0; i < count; i += kLine) {
    load_line<double>(values + i, count - i)
        .map([](auto part) { return VectorMath::log(part); })
        .store(out + i);
  }
}

}  // namespace
}  // namespace sbs
