// Compiled once for each instruction set, as kernels.cpp is.
#include "simd/search/short_rows.hpp"

#include "simd/search/cut_kernels.hpp"
#include "simd/search/draw_kernels.hpp"
#include "simd/search/lane_top_k_kernels.hpp"

namespace sbs {

extern const ShortRowKernels SBS_SHORT_ROW_KERNELS = {
    .draw_first = draw<true>,
    .draw_later = draw<false>,
    .cut = cut,
    .scan = scan_rows,
    .count_columns = count_columns,
    .filter = filter,
    .fill_lane_top_k = fill_lane_top_k,
    .log = log_of,
    .next_gumbel = next_gumbel,
};

}  // namespace sbs
