// Chooses the instruction sets of the model's kernels.
#pragma once

#include <string>
#include <vector>

#include "model/kernels/kernels.hpp"

namespace sbs {

// Call it before the others. `setting` is as SBS_FAST_SIMD, and is empty for the fastest.
void choose_model_kernels(const std::string& setting);

// Fastest first.
std::vector<const MatmulKernel*> supported_int8_matmuls();

extern const ModelKernels* chosen_model_kernels;
extern const MatmulKernel* chosen_int8_matmul;
inline const ModelKernels& model_kernels() { return *chosen_model_kernels; }

}  // namespace sbs
