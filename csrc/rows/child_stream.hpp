// One parent's children, made on demand in descending order of their Gumbels.
//
// The best child inherits its parent's Gumbel. Each later one has a Gumbel of the probability that
// remains, truncated at the one before. Which child it is, is a categorical draw from those left,
// because the maximum of Gumbels is independent of where it falls.
#pragma once

#include <bit>
#include <numbers>

#include "rows/gumbel.hpp"
#include "rows/row_sampler.hpp"
#include "simd/noise.hpp"

namespace sbs {

inline double root_gumbel(Noise noise) { return Gumbel::inverse_cdf(noise.for_gumbel(0)); }

class ChildStream {
 public:
  RowSampler sampler;

  // Call it after opening `sampler`. `gumbel` is that of child number `draws`, the next to come.
  void start(double parent_log_prob, Noise noise, double gumbel, std::uint32_t draws = 0) {
    parent_log_prob_ = parent_log_prob;
    noise_ = noise;
    gumbel_ = gumbel;
    draws_ = draws;
  }

  // The coming child's Gumbel and number. The Gumbel is -inf when there is none.
  double gumbel() const { return gumbel_; }
  std::uint32_t draws() const { return draws_; }

  // The coming child's index in the row.
  std::uint32_t draw(SamplingScratch& scratch) {
    return sampler.draw([&](std::size_t level) { return noise_.for_choice(draws_, level); },
                        scratch);
  }

  // Moves past the child at `index`. The stream may end if the next Gumbel is below `irrelevant`.
  void advance(std::uint32_t index, double irrelevant, SamplingScratch& scratch) {
    const double uniform = noise_.for_gumbel(++draws_);
    const double previous = gumbel_;
    gumbel_ = -kInfinity;
    // Deep in a search this spares nearly every parent all the work of a second child.
    if (!may_reach(irrelevant, parent_log_prob_, uniform)) return;
    sampler.remove(index, scratch);
    if (sampler.empty()) return;
    gumbel_ = kernels().short_rows.next_gumbel(previous, parent_log_prob_ + sampler.log_unit(),
                                               sampler.remaining_weight(), uniform);
  }

  // Whether the Gumbel that a later child gets from `uniform` could be at or above a cutoff.
  static bool may_reach(double cutoff, double parent_log_prob, double uniform) {
    return parent_log_prob + gumbel_bound(uniform) >= cutoff;
  }

 private:
  // Above -log(-log u) with room for rounding, as -log u > 1 - u; read from the exponent's bits.
  static double gumbel_bound(double uniform) {
    const auto exponent = static_cast<int>(std::bit_cast<std::uint64_t>(1 - uniform) >> 52) - 1023;
    return -exponent * std::numbers::ln2 + 0.01;
  }

  double parent_log_prob_ = 0, gumbel_ = 0;
  Noise noise_;
  std::uint32_t draws_ = 0;
};

}  // namespace sbs
