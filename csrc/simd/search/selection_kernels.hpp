// Kernels that find a row's highest values. kernels.hpp says what each one does.
#pragma once

#include "simd/compress.hpp"
#include "simd/search/kernels.hpp"
#include "simd/weigher.hpp"

namespace sbs {
namespace {

Values fold_maxima(Values row, std::size_t groups, void* memory) {
  return with_types(row, [&]<class Real>(const auto* data, Real) {
    constexpr std::size_t kFolds = 8;  // kept in registers between two stores
    const std::size_t size = row.size;
    auto* maxima = static_cast<Real*>(memory);
    for (std::size_t g = 0; g < groups; ++g) maxima[g] = kMasked<Real>;
    std::size_t start = 0;
    for (; start + kFolds * groups <= size; start += kFolds * groups) {
      for (std::size_t g = 0; g < groups; g += kLine) {
        auto highest = load_line<Real>(data + start + g);
        prefetch_ahead(data + start + g);
        for (std::size_t fold = 1; fold < kFolds; ++fold) {
          prefetch_ahead(data + start + fold * groups + g);
          highest.raise_to(load_line<Real>(data + start + fold * groups + g));
        }
        highest.raise_to(load_line<Real>(maxima + g));
        highest.store(maxima + g);
      }
    }
    for (std::size_t g = 0; g < groups; g += kLine) {
      auto highest = load_line<Real>(maxima + g);
      for (std::size_t i = start + g; i < size; i += groups) {
        highest.raise_to(load_line<Real>(data + i, size - i));
      }
      highest.store(maxima + g);
    }
    return Values{maxima, groups, kDType<Real>};
  });
}

// A bit for each of the 64 values from `from` on that exists and passes `test`.
template <class Real, class Element, class Test>
XSIMD_INLINE std::uint64_t where_in_word(const Element* from, std::size_t left, const Test& test) {
  std::uint64_t found = 0;
  if (left >= 64) {
    for (std::size_t i = 0; i < 64; i += kLine) {
      prefetch_ahead(from + i);
      found |= std::uint64_t{load_line<Real>(from + i).where(test)} << i;
    }
    return found;
  }
  for (std::size_t i = 0; i < left; i += kLine) {
    found |= std::uint64_t{load_line<Real>(from + i, left - i).where(test)} << i;
  }
  return found & ((std::uint64_t{1} << left) - 1);
}

std::size_t collect(Values row, double bound, std::size_t enough, std::uint32_t* indices) {
  return with_types(row, [&]<class Real>(const auto* data, Real) {
    const Batch<Real> limit(round_up<Real>(bound));
    const std::size_t size = row.size;
    const bool is_sparse = size / 256 > enough;
    std::size_t count = 0, i = 0;
    const auto append = [&](const auto& test) {
      std::uint64_t found = where_in_word<Real>(data + i, size - i, test);
      if (is_sparse && !found) return;
      const auto append_lowest = [&] {
        indices[count] = static_cast<std::uint32_t>(i + __builtin_ctzll(found | 1ull << 63));
        count += found != 0;
        found &= found - 1;
      };
      append_lowest();  // A word seldom holds more than two; asking is mispredicted.
      append_lowest();
      while (found) append_lowest();
    };
    for (; i < size && count < enough; i += 64)
      append([&](auto part) { return not_below(part, limit); });
    for (; i < size; i += 64) append([&](auto part) { return ~(part <= limit); });
    return count;
  });
}

[[gnu::flatten]] std::size_t first_highest(Values row) {
  return with_types(row, [size = std::size_t{row.size}]<class Real>(const auto* data, Real) {
    constexpr std::size_t kSpan = 2 * kTile;  // only the span with the highest is read again
    Real best = kMasked<Real>;
    std::size_t found = 0;
    xsimd::batch_bool<Real, Arch> has_nan(false);
    for (std::size_t start = 0; start < size; start += kSpan) {
      auto highest = Line<Real>::filled(kMasked<Real>);
      const auto take = [&](Line<Real> a, const Line<Real>& b) {
        for (std::size_t p = 0; p < a.kParts; ++p) {
          has_nan = has_nan | xsimd::isnan(a.parts[p]) | xsimd::isnan(b.parts[p]);
        }
        a.raise_to(b);
        highest.raise_to(a);
      };
      const std::size_t end = lesser(size, start + kSpan);
      std::size_t i = start;
      for (; i + 2 * kLine <= end; i += 2 * kLine) {
        prefetch_ahead(data + i);
        prefetch_ahead(data + i + kLine);
        take(load_line<Real>(data + i), load_line<Real>(data + i + kLine));
      }
      if (i < end) {
        const std::size_t last = size < kLine ? 0 : size - kLine;  // overlaps, to be whole
        take(load_line<Real>(data + lesser(i, last), size), load_line<Real>(data + last, size));
      }
      const Real max = highest.max();
      found = max > best ? start : found;
      best = max > best ? max : best;
    }
    if (xsimd::any(has_nan)) return size;
    for (; found < size; found += 64) {
      const auto is_best = [&](auto part) { return part == best; };
      if (const auto word = where_in_word<Real>(data + found, size - found, is_best)) {
        return found + __builtin_ctzll(word);
      }
    }
    return size;  // only if another thread is overwriting the row
  });
}

void rank(const double* values, std::size_t count, std::uint32_t* places) {
  std::uint8_t tied[kMaxRanked] = {};  // how many have had each rank
  for (std::size_t start = 0; start < count; start += kLine) {
    const auto own = load_line<double>(values + start);
    auto higher = Line<double>::filled(0);
    for (std::size_t other = 0; other < count; ++other) {
      const Batch<double> value(values[other]);
      for (std::size_t p = 0; p < own.kParts; ++p) {
        higher.parts[p] = xsimd::incr_if(higher.parts[p], value > own.parts[p]);
      }
    }
    double ranks[kLine];
    higher.store(ranks);
    for (std::size_t i = start; i < lesser(count, start + kLine); ++i) {
      const auto shared = static_cast<std::uint32_t>(ranks[i - start]);
      places[i] = shared + tied[shared]++;
    }
  }
}

// Sums `term(i)` over the lines of `size` values, a tile at a time so that floats stay accurate.
template <class Real, class Term>
XSIMD_INLINE double sum_lines(std::size_t size, const Term& term) {
  auto total = Line<double>::filled(0);
  for (std::size_t start = 0; start < size; start += kTile) {
    auto sums = Line<Real>::filled(0);
    for (std::size_t i = start, end = lesser(size, start + kTile); i < end; i += kLine) {
      sums += term(i);
    }
    total += widen(sums);
  }
  return total.sum();
}

template <class Real>
void weigh_band(Band& band, const Softmax& softmax, Real max) {
  auto* logits = static_cast<Real*>(band.logits);
  auto* weights = static_cast<Real*>(band.weights);
  Line<Real>::filled(kMasked<Real>).store(logits + band.size);
  const Weigher<Real> weigher(softmax, max);
  auto highest = Line<Real>::filled(kMasked<Real>), highest_negated = highest;
  band.mass = sum_lines<Real>(band.size, [&](std::size_t i) {
    const auto line = load_line<Real>(logits + i);
    highest.raise_to(line);
    highest_negated.raise_to(
        line.map([](auto part) { return xsimd::select(part == kMasked<Real>, part, -part); }));
    const auto weighed = line.map(weigher);
    weighed.store(weights + i);
    return weighed;
  });
  band.dtype = kDType<Real>;
  band.min = -highest_negated.max();
  band.max = highest.max();
}

void gather_band(Values row, const BandBounds& bounds, const Softmax& softmax, double max,
                 Band& band) {
  with_types(row, softmax, [&]<class Real>(const auto* data, Real) {
    const Batch<Real> low(round_up<Real>(bounds.low)), high(round_up<Real>(bounds.high));
    const std::size_t size = row.size, step = bounds.line_step * kLine;
    auto* logits = static_cast<Real*>(band.logits);
    std::size_t count = 0;
    const auto inside = [&](auto part) { return (part >= low) & (part < high); };
    const auto append_tile = [&](std::size_t start) {
      if (step == kLine && start + kTile <= size) {
        // Loading the whole tile before the first store measured a quarter faster.
        Line<Real> lines[kLine];
        SBS_UNROLL_LINES
        for (std::size_t l = 0; l < kLine; ++l)
          lines[l] = load_line<Real>(data + start + l * kLine);
        SBS_UNROLL_LINES
        for (const auto& line : lines)
          count += append_columns(line, line.where(inside), logits + count);
      } else {
        for (std::size_t i = start; i < lesser(size, start + kTile); i += step) {
          const auto line = load_line<Real>(data + i, size - i);
          count += append_columns(line, line.where(inside), logits + count);
        }
      }
    };
    for (std::size_t start = 0; start < size; start += kTile) {
      if (!bounds.maxima || bounds.maxima[start / kTile] >= bounds.low) append_tile(start);
      band.tile_ends[start / kTile] = static_cast<std::uint32_t>(count);
    }
    band.size = count;
    weigh_band(band, softmax, static_cast<Real>(max));
  });
}

// Calls `kernel(line)`, where `line(i)` is the band's weights from i on, or 0 below the pivot.
template <class Kernel>
XSIMD_INLINE auto with_weights_from(const Band& band, double pivot, const Kernel& kernel) {
  const auto as = [&]<class Real>(Real) {
    const auto* logits = static_cast<const Real*>(band.logits);
    const auto* weights = static_cast<const Real*>(band.weights);
    const Batch<Real> low(round_up<Real>(pivot));
    return kernel(Real{}, [=](std::size_t i) {
      auto line = load_line<Real>(weights + i);
      for (std::size_t p = 0; p < line.kParts; ++p) {
        line.parts[p] = zero_unless(load(logits + i + p * kLanes<Real>) >= low, line.parts[p]);
      }
      return line;
    });
  };
  return band.dtype == DType::float32 ? as(float{}) : as(double{});
}

double mass_from(const Band& band, double pivot) {
  return with_weights_from(band, pivot, [&]<class Real>(Real, const auto& line) {
    return sum_lines<Real>(band.size, line);
  });
}

void tile_masses_from(const Band& band, double pivot, std::size_t tiles, double* masses) {
  with_weights_from(band, pivot, [&]<class Real>(Real, const auto& line) {
    for (std::size_t t = 0, i = 0; t < tiles; i = band.tile_ends[t++]) {
      auto sums = Line<Real>::filled(0);
      for (; i + kLine < band.tile_ends[t]; i += kLine) sums += line(i);
      auto last = line(i);
      last.set(~0u << (band.tile_ends[t] - i), 0);
      sums += last;
      masses[t] = sums.sum();
    }
  });
}

}  // namespace
}  // namespace sbs
