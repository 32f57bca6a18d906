#include "flat/replacement.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "simd/noise.hpp"

namespace sbs {

// A draw that misses all the sequences used so far is one from the others, as the next in order is.
void draw_with_replacement(std::span<const double> log_probs, std::uint64_t seed,
                           std::span<std::int64_t> indices) {
  const Noise noise = Noise::of_root(seed);
  std::vector<double> sums;  // of the probabilities of the sequences used so far
  sums.reserve(std::min(log_probs.size(), indices.size()));
  for (std::size_t draw = 0; draw < indices.size(); ++draw) {
    const double uniform = noise.for_repeat(draw), used = sums.empty() ? 0 : sums.back();
    if (uniform >= used && sums.size() < log_probs.size()) {
      indices[draw] = std::ssize(sums);
      sums.push_back(used + std::exp(log_probs[sums.size()]));
    } else {
      // A whole tree's probabilities may add up to a little under 1.
      const double point = sums.size() < log_probs.size() ? uniform : uniform * used;
      indices[draw] = std::upper_bound(sums.begin(), sums.end() - 1, point) - sums.begin();
    }
  }
}

}  // namespace sbs
