// Stateless functions over rows of logits, for callers that keep their own beam.
#pragma once

#include "search/group.hpp"

namespace sbs {

// `rows` rows of equal size.
struct Matrix {
  Logits logits;
  std::size_t rows;
};

struct Child {
  std::uint32_t row;  // of its parent
  std::int32_t token;
  double log_prob, score;
};

struct Children {
  std::vector<Child> best;
  double threshold = -kInfinity;
};

Children stochastic_step(const Matrix&, const double* log_probs, const double* gumbels,
                         std::size_t k, double temperature, std::uint64_t seed, ThreadWorkspaces&);

Children beam_step(const Matrix&, const double* log_probs, std::size_t k, double temperature,
                   ThreadWorkspaces&);

// These write k results a row, best first; 1 <= k <= the matrix's width. `values` has its dtype,
// except that bfloat16 becomes float32.
void top_k(const Matrix&, std::size_t k, std::int64_t* indices, void* values, ThreadWorkspaces&);

// Pads with -1 and -inf.
void gumbel_top_k(const Matrix&, std::size_t k, double temperature, std::uint64_t seed,
                  std::int64_t* indices, double* gumbels, ThreadWorkspaces&);

}  // namespace sbs
