// A sorting network on 32-bit keys. kernels.hpp says what the kernel does.
#pragma once

#include <bit>
#include <utility>

#include "simd/loads.hpp"
#include "simd/search/kernels.hpp"

namespace sbs {
namespace {

using Keys = Batch<std::int32_t>;

// Every key is below this, so keys have the same order as floats with their bits.
constexpr std::int32_t kBeyondKeys = 0x7f800000;

// Puts the lower key of each lane in `early`.
XSIMD_INLINE void order(Keys& early, Keys& late) {
#if defined(SBS_ISA_sse2)  // which has no minimum of integers
  using Compared = float;
#else
  using Compared = std::int32_t;
#endif
  const auto a = xsimd::bitwise_cast<Compared>(early), b = xsimd::bitwise_cast<Compared>(late);
  early = xsimd::bitwise_cast<std::int32_t>(xsimd::min(a, b));
  late = xsimd::bitwise_cast<std::int32_t>(xsimd::max(a, b));
}

// Lane i of the result is lane `Source::get(i)` of a and b end to end.
template <class Source>
XSIMD_INLINE Keys pick_lanes(Keys a, Keys b) {
  using Vector [[gnu::vector_size(sizeof a)]] = std::int32_t;
  return [&]<std::size_t... kLane>(std::index_sequence<kLane...>) {
    return Keys::register_type(
        __builtin_shufflevector(Vector(a.data), Vector(b.data), Source::get(kLane)...));
  }(std::make_index_sequence<Keys::size>());
}

struct LowHalves {
  static constexpr std::size_t get(std::size_t lane) { return 2 * lane; }
};

// One layer of a network inside each of two registers: lane i meets lane i ^ kFlip. Between layers
// the keys stay where the last one left them, the lower of all pairs in one register.
template <std::size_t kFlip>
struct Layer {
  static constexpr std::size_t kBit = std::bit_floor(kFlip);

  // The key that belongs at `place` of the two registers, and the inverse of that.
  static constexpr std::size_t key_at(std::size_t place) {
    if (kFlip == 0) return place;
    const std::size_t lane = place % Keys::size;
    const std::size_t lower = lane & kBit ? lane - kBit + Keys::size : lane;
    return place < Keys::size ? lower : lower ^ kFlip;
  }
  static constexpr std::size_t place_of(std::size_t key) {
    std::size_t place = 0;
    while (key_at(place) != key) ++place;
    return place;
  }
};

template <std::size_t kFrom, std::size_t kTo, std::size_t kRegister>
struct Move {
  static constexpr std::size_t get(std::size_t lane) {
    return Layer<kFrom>::place_of(Layer<kTo>::key_at(kRegister * Keys::size + lane));
  }
};

// Runs the layers that merge bitonic runs of lanes, from `kFlip` on, and then those that sort runs
// of `kNextRun` lanes and more. Layer 0 is the keys' own order.
template <std::size_t kFlip, std::size_t kNextRun, std::size_t kPrevious = 0>
XSIMD_INLINE void run_layers(Keys& a, Keys& b) {
  const Keys first = pick_lanes<Move<kPrevious, kFlip, 0>>(a, b);
  b = pick_lanes<Move<kPrevious, kFlip, 1>>(a, b);
  a = first;
  if constexpr (kFlip > 0) {
    order(a, b);
    if constexpr (kFlip == 1 && kNextRun <= Keys::size) {
      run_layers<kNextRun - 1, 2 * kNextRun, kFlip>(a, b);
    } else {
      run_layers<Layer<kFlip>::kBit / 2, kNextRun, kFlip>(a, b);
    }
  }
}

// Two layers between registers in one pass, `2 * gap` and then `gap` apart. If `kMirrors`, the
// first joins two sorted runs, and so pairs the keys from both ends inwards.
template <bool kMirrors>
XSIMD_INLINE void order_quarters(Keys* keys, std::size_t count, std::size_t gap) {
  for (std::size_t second = gap; second < count;
       second = (((second | 2 * gap) + 1) & ~(2 * gap)) | gap) {
    const std::size_t first = second - gap;
    const std::size_t third = kMirrors ? second ^ (4 * gap - 1) : first + 2 * gap;
    Keys a = keys[first], b = keys[second];
    if (third < count) {
      const std::size_t fourth = lesser(third + gap, count);
      Keys c = keys[third], d = keys[fourth];
      if constexpr (kMirrors) {
        order(a, d = shuffle<Partner<Keys::size - 1>>(d));
        order(b, c = shuffle<Partner<Keys::size - 1>>(c));
      } else {
        order(a, c);
        order(b, d);
      }
      order(c, d);
      keys[third] = c;
      keys[fourth] = d;
    }
    order(a, b);
    keys[first] = a;
    keys[second] = b;
  }
}

// Batcher's bitonic sort of an even number of registers, in the form where every comparison puts
// the lower key first. Those missing from a power of two never move, so one stands for them all.
XSIMD_INLINE void sort_keys(Keys* keys, std::size_t count) {
  const auto merge_lanes = [](Keys& a, Keys& b) {
    run_layers<Keys::size / 2, 2 * Keys::size>(a, b);
  };
  keys[count] = Keys(kBeyondKeys);
  for (std::size_t i = 0; i < count; i += 2) run_layers<1, 4>(keys[i], keys[i + 1]);
  for (std::size_t i = 0; i < count; i += 2) {
    order(keys[i], keys[i + 1] = shuffle<Partner<Keys::size - 1>>(keys[i + 1]));
    merge_lanes(keys[i], keys[i + 1]);
  }
  for (std::size_t run = 2; run < count; run *= 2) {
    order_quarters<true>(keys, count, run / 2);
    std::size_t gap = run / 4;
    for (; gap > 1; gap /= 4) order_quarters<false>(keys, count, gap / 2);
    for (std::size_t i = 0; i < count; i += 2) {
      Keys a = keys[i], b = keys[i + 1];
      if (gap == 1) order(a, b);
      merge_lanes(a, b);
      keys[i] = a;
      keys[i + 1] = b;
    }
  }
}

[[gnu::flatten]] void sort_by_grade(const double* values, std::size_t count, SortKeys& out) {
  auto highest = Line<double>::filled(kMasked<double>), highest_negated = highest;
  for (std::size_t i = 0; i < count; i += kLine) {
    const auto line = load_line<double>(values + i);
    const auto below_infinity = [](Batch<double> part) {
      return xsimd::select(part < kInfinity, part, Batch<double>(kMasked<double>));
    };
    highest.raise_to(line.map(below_infinity));
    highest_negated.raise_to(line.map([&](auto part) { return below_infinity(-part); }));
  }
  // The first and last grades take the infinities.
  constexpr double kLastGrade = kBeyondKeys / kMaxGraded - 1;
  const double high = highest.max(), range = high + highest_negated.max();
  const Batch<double> origin(range >= 0 ? high : 0);
  const Batch<double> scale(range > 1e-300 && range < 1e300 ? (kLastGrade - 2) / range : 1);
  const auto grades_at = [&](std::size_t i) {
    const auto grade = xsimd::fma(origin - load(values + i), scale, Batch<double>(1));
    const auto rounded = xsimd::clip(grade, Batch<double>(0), Batch<double>(kLastGrade)) + 0x1p52;
    return xsimd::bitwise_cast<std::int32_t>(rounded);
  };

  Keys* const keys = reinterpret_cast<Keys*>(out.keys);
  Keys positions = xsimd::make_batch_constant<std::int32_t, Partner<0>, Arch>();
  std::size_t filled = 0;
  for (std::size_t i = 0; i < count; i += Keys::size, positions += Keys::size) {
    const Keys grades = pick_lanes<LowHalves>(grades_at(i), grades_at(i + kLanes<double>));
    keys[filled++] = grades << __builtin_ctz(kMaxGraded) | positions;
  }
  if (filled % 2) keys[filled++] = Keys(kBeyondKeys);
  sort_keys(keys, filled);
}

}  // namespace
}  // namespace sbs
