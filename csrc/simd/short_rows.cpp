// Compiled once for each instruction set, as kernels.cpp is.
#include "simd/short_rows.hpp"

#include "simd/cut_kernels.hpp"
#include "simd/draw_kernels.hpp"
#include "simd/podium_kernels.hpp"

namespace sbs {

extern const ShortRowKernels SBS_SHORT_ROW_KERNELS = {
    .draw_first = draw<true>,
    .draw_later = draw<false>,
    .cut = cut,
    .scan = scan_rows,
    .count_columns = count_columns,
    .sift = sift,
    .fill_podiums = fill_podiums,
    .log = log_of,
    .next_gumbel = next_gumbel,
};

}  // namespace sbs
