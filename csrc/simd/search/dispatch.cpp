#include "simd/search/dispatch.hpp"

#include "simd/instruction_sets.hpp"

namespace sbs {

extern const Kernels SBS_KERNELS_TABLES;  // a list, from CMakeLists.txt

const Kernels* chosen_kernels = nullptr;

std::vector<const Kernels*> supported_kernels() { return supported_tables(SBS_KERNELS_TABLES); }

void choose_kernels() {
  chosen_kernels = choose_table(supported_kernels(), without_dot_products(simd_setting()));
}

}  // namespace sbs
