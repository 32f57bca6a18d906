// Chooses the instruction set of the model's kernels.
#pragma once

#include <string>

#include "model/kernels/kernels.hpp"

namespace sbs {

// Call it with the name of the search's instruction set, before `model_kernels`.
void choose_model_kernels(const std::string& instruction_set);

extern const ModelKernels* chosen_model_kernels;
inline const ModelKernels& model_kernels() { return *chosen_model_kernels; }

}  // namespace sbs
