// Kernels that give each token a Gumbel of its own. kernels.hpp says what each one does.
#pragma once

#include "simd/formulas.hpp"
#include "simd/loads.hpp"

namespace sbs {
namespace {

// The Gumbel -log(-log u) lies below -log(1 - u), and a float's bits lie below its logarithm.
XSIMD_INLINE Batch<float> gumbel_bounds(Batch<std::uint32_t> uniform_words) {
  const auto top = xsimd::to_float(xsimd::bitwise_cast<std::int32_t>(uniform_words >> 8));
  const auto gap_to_one = (0x1p24f - 1) - top;  // in units of 2^-24, rounded down
  const auto bits = xsimd::to_float(xsimd::bitwise_cast<std::int32_t>(gap_to_one));
  constexpr float kLog2 = 0.6931472f, kRounding = 1e-3f;
  // A gap of 0 has no bits, which gives a bound above 100: more than any Gumbel can be.
  return xsimd::fnma(bits, Batch<float>(kLog2 * 0x1p-23f),
                     Batch<float>(kLog2 * (127 + 24) + kRounding));
}

[[gnu::flatten]] void bound_perturbed(Values row, const Softmax& softmax, double max,
                                      std::uint64_t stream, float* bounds) {
  with_types(row, softmax, [=]<class Real>(const auto* data, Real) {
    // Shrinking a negative number covers its rounding errors.
    const auto scale = static_cast<Real>(softmax.inverse_temperature * (1 - 0x1p-20));
    const Batch<Real> highest(static_cast<Real>(max));
    for (std::size_t start = 0; start < row.size; start += kTile) {
      // A plain loop, which the compiler vectorises where 64-bit products allow.
      alignas(64) std::uint64_t words[kTile / 2];
      const std::uint64_t first = stream + start / 2 * kGamma;
      for (std::size_t w = 0; w < kTile / 2; ++w) words[w] = split_mix(first + w * kGamma);

      const auto* halves = reinterpret_cast<const std::uint32_t*>(words);
      for (std::size_t i = start; i < lesser<std::size_t>(row.size, start + kTile); i += kLine) {
        prefetch_ahead(data + i);
        auto line = narrow(load_line<Real>(data + i, row.size - i).map([&](auto part) {
          return (part - highest) * scale;
        }));
        for (auto& part : line.parts) {
          part += gumbel_bounds(Batch<std::uint32_t>::load_aligned(halves));
          halves += kLanes<float>;
        }
        line.store(bounds + i);
      }
    }
  });
}

}  // namespace
}  // namespace sbs
