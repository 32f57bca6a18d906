#include "simd/search/dispatch.hpp"

#include <cstdlib>

#include "simd/instruction_sets.hpp"

namespace sbs {

extern const Kernels SBS_KERNEL_TABLES;  // a list, from CMakeLists.txt

const Kernels* chosen_kernels = nullptr;

std::vector<const Kernels*> supported_kernels() { return supported_tables(SBS_KERNEL_TABLES); }

void choose_kernels() {
  const char* setting = std::getenv("SBS_FAST_SIMD");
  chosen_kernels = choose_table(supported_kernels(), setting ? setting : "");
}

}  // namespace sbs
