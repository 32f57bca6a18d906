#include "model/dispatch.hpp"

#include "simd/instruction_sets.hpp"

namespace sbs {

extern const ModelKernels SBS_KERNEL_TABLES;  // a list, from CMakeLists.txt

const ModelKernels* chosen_model_kernels = nullptr;

void choose_model_kernels(const std::string& instruction_set) {
  chosen_model_kernels = choose_table(supported_tables(SBS_KERNEL_TABLES), instruction_set);
}

}  // namespace sbs
