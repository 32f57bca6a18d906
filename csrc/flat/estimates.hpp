// The weights of the unordered set estimator (Kool, van Hoof and Welling, 2020, arXiv:2002.06043).
#pragma once

#include <cstdint>
#include <span>

namespace sbs {

// A batch's draws, input after input. Each kind of starts has an entry more, for the end.
struct Draws {
  std::span<const std::int64_t> starts, dead_end_starts;
  const double *log_probs, *dead_end_log_probs, *thresholds;
  const double* values;  // by sequence; may be null, and then so is `crossed`
};

// Replaces each sequence's importance weight w by its mean over the threshold's law given the set,
// and `crossed` by that of w times the sum of w f over the other sequences. It leaves them where
// the set holds nearly all of the probability.
void average_over_thresholds(const Draws&, double* weights, double* crossed);

}  // namespace sbs
