#include "model/dispatch.hpp"

#include "simd/instruction_sets.hpp"

namespace sbs {

// These are lists, from CMakeLists.txt.
extern const ModelKernels SBS_MODEL_KERNELS_TABLES;
extern const MatmulKernel SBS_INT8_KERNELS_TABLES;

const ModelKernels* chosen_model_kernels = nullptr;
const MatmulKernel* chosen_int8_matmul = nullptr;

std::vector<const MatmulKernel*> supported_int8_matmuls() {
  return supported_tables(SBS_INT8_KERNELS_TABLES);
}

void choose_model_kernels(const std::string& setting) {
  chosen_model_kernels =
      choose_table(supported_tables(SBS_MODEL_KERNELS_TABLES), without_dot_products(setting));
  // AVX-512 has no int8 matmul without VNNI, so it takes the fastest that there is.
  chosen_int8_matmul = choose_table(supported_int8_matmuls(), setting == "avx512" ? "" : setting);
}

}  // namespace sbs
