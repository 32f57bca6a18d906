// Chooses the instruction set.
#pragma once

#include <vector>

#include "simd/search/short_rows.hpp"

namespace sbs {

// The sets that this CPU runs, fastest first.
std::vector<const Kernels*> supported_kernels();

// Selects the set named by SBS_FAST_SIMD, or else the fastest. Call it once, before `kernels`.
void choose_kernels();

extern const Kernels* chosen_kernels;
inline const Kernels& kernels() { return *chosen_kernels; }

}  // namespace sbs
