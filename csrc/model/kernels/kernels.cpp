// Compiled once for each instruction set, with the SBS_ macros that CMakeLists.txt sets.
#include "model/kernels/kernels.hpp"

#include "model/kernels/attention_kernels.hpp"

namespace sbs {

extern const ModelKernels SBS_KERNELS = {
    .name = SBS_ISA_NAME,
    .stage_head = stage_head,
    .score_keys = score_keys,
    .weigh_scores = weigh_scores,
    .mix_values = mix_values,
};

}  // namespace sbs
