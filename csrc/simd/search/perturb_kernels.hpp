// Kernels that give each token a Gumbel of its own. kernels.hpp says what each one does.
#pragma once

#include "simd/noise.hpp"
#include "simd/search/kernels.hpp"
#include "simd/vector_math.hpp"
#include "simd/weigher.hpp"

namespace sbs {
namespace {

// Sets `count` scores, in whole lines. `mix(i, count, words)` gives noise, and `gaps(i)` a line of
// logits less their maximum. Each logarithm has a pass of its own, in which many overlap.
template <class Mix, class Gaps>
XSIMD_INLINE void add_gumbels(std::size_t count, const Softmax& softmax, const Mix& mix,
                              const Gaps& gaps, double* scores) {
  const Batch<double> scale(softmax.inverse_temperature);
  for (std::size_t start = 0; start < count; start += kTile) {
    const std::size_t end = lesser(start + kTile, (count + kLine - 1) / kLine * kLine);
    alignas(64) std::uint64_t words[kTile];
    mix(start, end - start, words);
    for (std::size_t i = start; i < end; i += kLanes<double>) {
      const auto bits = Batch<std::uint64_t>::load_aligned(words + (i - start));
      VectorMath::log_of_normal(to_uniform<Batch<double>>(bits)).store_unaligned(scores + i);
    }
    for (std::size_t i = start; i < end; i += kLine) {
      const Line<double> line = gaps(i);
      for (std::size_t p = 0; p < line.kParts; ++p) {
        double* score = scores + i + p * kLanes<double>;
        (line.parts[p] * scale - VectorMath::log_of_normal(-load(score))).store_unaligned(score);
      }
    }
  }
}

// The compiler's own vector where words multiply faster that way than one by one.
#if defined(SBS_ISA_avx512)
using Words [[gnu::vector_size(64)]] = std::uint64_t;
#else
using Words = std::uint64_t;
#endif

// Applies `function` to a line of words.
template <class Function>
XSIMD_INLINE void map_words(const std::uint64_t* line, std::uint64_t* out,
                            const Function& function) {
  for (std::size_t w = 0; w < kLine; w += sizeof(Words) / sizeof *line) {
    Words words;
    std::memcpy(&words, line + w, sizeof words);
    words = function(words);
    std::memcpy(out + w, &words, sizeof words);
  }
}

[[gnu::flatten]] void perturb(Values logits, TokenList tokens, const Softmax& softmax, double max,
                              std::uint64_t stream, double* scores) {
  const auto mix = [=](std::size_t begin, std::size_t count, std::uint64_t* words) {
    for (std::size_t i = 0; i < count; ++i)
      words[i] = tokens.listed ? tokens.listed[begin + i] : tokens.first + begin + i;
    for (std::size_t i = 0; i < count; i += kLine)
      map_words(words + i, words + i, [=](Words token) { return token_bits(stream, token); });
  };
  const auto gaps = [=](std::size_t i) {
    const auto line = with_types(logits, [&]<class Real>(const auto* data, Real) {
      return widen(load_line<Real>(data + i, logits.size - i));
    });
    return line.map([=](auto part) { return part - max; });
  };
  add_gumbels(logits.size, softmax, mix, gaps, scores);
}

[[gnu::flatten]] void normalize_across(Values columns, std::size_t rows, const Softmax& softmax,
                                       double* maxima, double* log_totals) {
  with_types(columns, softmax, [&]<class Real, class Element>(const Element* data, Real) {
    if constexpr (std::is_floating_point_v<Element>) {
      auto highest = Line<Real>::filled(std::numeric_limits<Real>::lowest());
      for (std::size_t i = 0; i < columns.size; i += kLine)
        highest.raise_to(load_line<Real>(data + i));
      auto totals = Line<double>::filled(0);
      Weigher<Real> weigher(softmax, 0);
      // A tile at a time, so that floats stay accurate.
      for (std::size_t start = 0; start < columns.size; start += kTile) {
        const std::size_t end = lesser<std::size_t>(start + kTile, columns.size);
        auto sums = Line<Real>::filled(0);
        for (std::size_t p = 0; p < sums.kParts && p * kLanes<Real> < rows; ++p) {
          weigher.set_max(highest.parts[p]);
          for (std::size_t i = start; i < end; i += kLine) {
            sums.parts[p] += weigher(load_line<Real>(data + i).parts[p]);
          }
        }
        totals += widen(sums);
      }
      widen(highest).store(maxima);
      totals.map([](auto part) { return VectorMath::log(part); }).store(log_totals);
    }
  });
}

[[gnu::flatten]] Values perturb_across(Values columns, const Softmax& softmax, const double* maxima,
                                       const std::uint64_t* streams, ColumnMemory& memory) {
  const auto mix = [=](std::size_t begin, std::size_t count, std::uint64_t* words) {
    for (std::size_t i = 0; i < count; i += kLine) {
      map_words(streams, words + i, [token = std::uint64_t{(begin + i) / kLine}](Words stream) {
        return token_bits(stream, token);
      });
    }
  };
  const auto highest = load_line<double>(maxima);
  const auto gaps = [&](std::size_t i) {
    auto line =
        with_types(columns, [&](const auto* data, auto) { return load_line<double>(data + i); });
    for (std::size_t p = 0; p < line.kParts; ++p) line.parts[p] -= highest.parts[p];
    return line;
  };
  add_gumbels(columns.size, softmax, mix, gaps, reinterpret_cast<double*>(memory.bytes));
  return {memory.bytes, columns.size, DType::float64};
}

// The Gumbel -log(-log u) lies below -log(1 - u), and a float's bits lie below its logarithm. So
// it lies below kBoundOffset - kBoundUnit * gap_bits.
constexpr double kBoundUnit = 0.6931471805599453 * 0x1p-23;
constexpr double kBoundOffset = kBoundUnit * 0x1p23 * (127 + 24) + 1e-3;  // with room for rounding

// A gap of 0 has no bits, which gives a bound above 100: more than any Gumbel can be.
XSIMD_INLINE Batch<float> gap_bits(Batch<std::uint32_t> uniform_words) {
  // In units of 2^-24, rounded down. GCC 12's bitwise not would wait for its output register.
  const auto gap_to_one =
      xsimd::to_float(xsimd::bitwise_cast<std::int32_t>(uniform_words >> 8 ^ 0xffffff));
  return xsimd::to_float(xsimd::bitwise_cast<std::int32_t>(gap_to_one));
}

[[gnu::flatten]] void bound_perturbed(Values row, const Softmax& softmax, double max,
                                      std::uint64_t stream, std::size_t fold, float* bounds) {
  with_types(row, softmax, [&]<class Real>(const auto* data, Real) {
    // Shrinking a negative number covers its rounding errors.
    const Batch<Real> scale(static_cast<Real>(softmax.inverse_temperature * (1 - 0x1p-20)));
    const Batch<Real> highest(static_cast<Real>(max));
    using Counters [[gnu::vector_size(sizeof(Batch<float>))]] = std::uint64_t;
    Counters counters;
    for (std::size_t w = 0; w < kLanes<double>; ++w) counters[w] = stream + w * kGamma;
    // Each register of noise is mixed a turn early, which halves the chain of steps that wait.
    const auto mix = [&] {
      // Two words are multiplied sooner one by one.
      const Counters mixed = kLanes<double> == 2
                                 ? Counters{split_mix(stream), split_mix(stream + kGamma)}
                                 : split_mix(counters);
      counters += kLanes<double> * kGamma;
      stream += kLanes<double> * kGamma;
      return Batch<std::uint32_t>(Batch<std::uint32_t>::register_type(mixed));
    };
    auto noise = mix();
    const auto bound_line = [&](const Line<Real>& logits) {
      return narrow(logits.map([&](auto part) { return (part - highest) * scale; }))
          .map([&](auto gaps) {
            const auto bits = gap_bits(noise);
            noise = mix();
            return xsimd::fnma(bits, Batch<float>(kBoundUnit), gaps);
          });
    };
    const std::size_t size = row.size;
    for (std::size_t start = 0; start < size; start += fold * kLine, bounds += kLine) {
      auto group = Line<float>::filled(kMasked<float>);
      const std::size_t end = lesser(size, start + fold * kLine);
      std::size_t i = start;
      for (; i + kLine <= end; i += kLine) {
        prefetch_ahead(data + i);
        group.raise_to(bound_line(load_line<Real>(data + i)));
      }
      if (i < end) group.raise_to(bound_line(load_line<Real>(data + i, end - i)));
      group += Line<float>::filled(kBoundOffset);
      group.store(bounds);
    }
  });
}

}  // namespace
}  // namespace sbs
