// Compiled once for each instruction set, with the SBS_ macros that CMakeLists.txt sets.
#include "model/kernels/kernels.hpp"

#include "model/kernels/attention_kernels.hpp"
#include "model/kernels/flash_kernels.hpp"
#include "model/kernels/float_matmul.hpp"
#include "model/kernels/row_kernels.hpp"

namespace sbs {

extern const ModelKernels SBS_KERNELS = {
    .name = SBS_ISA_NAME,
    .stage_head = stage_head,
    .score_keys = score_keys,
    .weigh_scores = weigh_scores,
    .mix_values = mix_values,
    .widen_heads = widen_heads,
    .center_heads = center_heads,
    .quantize_columns = quantize_columns,
    .weigh_block = weigh_block,
    .normalize = normalize,
    .activate = activate,
    .hadamard = hadamard,
    .quantize = quantize,
    .float_matmuls = {matmul_kernel<FloatStep<Float16>>(SBS_ISA_NAME),
                      matmul_kernel<FloatStep<BFloat16>>(SBS_ISA_NAME),
                      matmul_kernel<FloatStep<float>>(SBS_ISA_NAME)},
};

}  // namespace sbs
