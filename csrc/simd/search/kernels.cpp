// Compiled once for each instruction set, with the SBS_ macros that CMakeLists.txt sets.
#include "simd/search/kernels.hpp"

#include "simd/search/block_kernels.hpp"
#include "simd/search/edit_kernels.hpp"
#include "simd/search/gumbel_kernels.hpp"
#include "simd/search/perturb_kernels.hpp"
#include "simd/search/selection_kernels.hpp"
#include "simd/search/sort_kernels.hpp"
#include "simd/search/threshold_kernels.hpp"
#include "simd/search/tile_kernels.hpp"

namespace sbs {

extern const ShortRowKernels SBS_SHORT_ROW_KERNELS;

extern const Kernels SBS_KERNELS = {
    .name = SBS_ISA_NAME,
    .short_rows = SBS_SHORT_ROW_KERNELS,
    .registers_per_line = Line<float>::kParts,
    .scan = scan,
    .scan_excluding = scan_excluding,
    .add_edits = add_edits,
    .apply_edits = apply_edits,
    .rescale = rescale,
    .weigh = weigh,
    .drop = drop,
    .choose = choose,
    .pick = pick,
    .best = best,
    .fold_maxima = fold_maxima,
    .collect = collect,
    .rank = rank,
    .sort_by_grade = sort_by_grade,
    .first_highest = first_highest,
    .to_columns = to_columns,
    .select_across = select_across,
    .gather_band = gather_band,
    .mass_from = mass_from,
    .tile_masses_from = tile_masses_from,
    .map_gumbel = map_gumbel,
    .average_over_thresholds = average_over_thresholds,
    .map_log = map_log,
    .perturb = perturb,
    .perturb_across = perturb_across,
    .normalize_across = normalize_across,
    .bound_perturbed = bound_perturbed,
};

}  // namespace sbs
