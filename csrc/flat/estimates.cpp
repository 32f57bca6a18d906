#include "flat/estimates.hpp"

#include <algorithm>
#include <cmath>

#include "base/buffer.hpp"
#include "simd/search/dispatch.hpp"

namespace sbs {

void average_over_thresholds(const Draws& draws, double* weights, double* crossed) {
  // Less is lost in the rounding of 1 - sum(p). The threshold's weights then stand in: given the
  // set that was drawn they have the same mean, so switching on it adds no bias.
  constexpr double kLeastLeftOut = 1e-4;
  Buffer<double> memory;
  for (std::size_t input = 0; input + 1 < draws.starts.size(); ++input) {
    const std::size_t first = draws.starts[input], sequences = draws.starts[input + 1] - first;
    const std::size_t first_dead_end = draws.dead_end_starts[input];
    const std::size_t count = sequences + draws.dead_end_starts[input + 1] - first_dead_end;
    if (sequences == 0) continue;
    double *const ratios = memory.room_for((kLine + 4) * count), *const values = ratios + count;
    double left_out = 1;
    for (std::size_t i = 0; i < count; ++i) {
      const bool is_sequence = i < sequences;
      left_out -= ratios[i] =
          std::exp(is_sequence ? draws.log_probs[first + i]
                               : draws.dead_end_log_probs[first_dead_end + i - sequences]);
      values[i] = is_sequence && draws.values ? draws.values[first + i] : 0;
    }
    if (!(left_out > kLeastLeftOut && draws.thresholds[input] > -kInfinity)) continue;
    for (std::size_t i = 0; i < count; ++i) ratios[i] /= left_out;
    // The threshold is a draw from that very law, so it lies near the peak.
    const double likely =
        std::clamp(std::log(left_out) - draws.thresholds[input], 0.0, std::log(count + 1.0));
    double *const own = values + count, *const others = own + count;
    const DrawnSet set{count, left_out, likely, ratios, draws.values ? values : nullptr,
                       own,   others};
    kernels().average_over_thresholds(set, others + count);
    std::copy_n(set.weights, sequences, weights + first);
    if (draws.values) std::copy_n(set.crossed, sequences, crossed + first);
  }
}

}  // namespace sbs
