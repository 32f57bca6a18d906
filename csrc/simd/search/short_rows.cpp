// Compiled once for each instruction set, as kernels.cpp is.
#include "simd/search/short_rows.hpp"

#include "simd/search/cut_kernels.hpp"
#include "simd/search/draw_kernels.hpp"
#include "simd/search/podium_kernels.hpp"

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
