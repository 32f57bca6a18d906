#include "flat/rows.hpp"

namespace sbs {

void top_k(const Matrix& matrix, std::size_t k, std::int64_t* indices, void* values, Team& team) {
  for_rows(matrix, k, team, [&](std::size_t r, Workspace& own) {
    const Values row = matrix.logits.row(r);
    const auto best = select_best(
        row.size, k, team, own,
        [&](std::size_t begin, std::size_t count, Workspace&) { return row.slice(begin, count); });
    if (best.empty()) throw std::invalid_argument("values contain NaN: row " + std::to_string(r));
    for (std::size_t i = 0; i < k; ++i) indices[r * k + i] = best[i].index;
    row.gather(
        k, [&](std::size_t i) { return best[i].index; },
        static_cast<std::byte*>(values) + r * k * item_size(row.dtype));
  });
}

}  // namespace sbs
