#include <bit>

#include "flat/rows.hpp"

namespace sbs {
namespace {

[[noreturn]] void refuse_nan(std::size_t row) {
  throw std::invalid_argument("values contain NaN: row " + std::to_string(row));
}

}  // namespace

void top_k(const Matrix& matrix, std::size_t k, std::int64_t* indices, void* values,
           ThreadWorkspaces& workspaces) {
  const DType dtype = matrix.logits.first.dtype;
  const DType returned = dtype == DType::bfloat16 ? DType::float32 : dtype;
  const auto values_of = [&, bytes = k * item_size(returned)](std::size_t r) {
    return static_cast<std::byte*>(values) + r * bytes;
  };
  const auto gather_values = [&](std::size_t r) {
    matrix.logits.row(r).gather(
        k, [from = indices + r * k](std::size_t i) { return from[i]; }, values_of(r));
  };
  const auto select_row = [&](std::size_t r, Workspace& own) {
    const Values row = matrix.logits.row(r);
    const auto best = select_best(
        row.size, k, workspaces, own,
        [&](std::size_t begin, std::size_t count, Workspace&) { return row.slice(begin, count); });
    if (best.empty()) refuse_nan(r);
    std::ranges::transform(best, indices + r * k, &Ranked::index);
    if (returned == DType::float32) {
      std::ranges::transform(best, reinterpret_cast<float*>(values_of(r)), &Ranked::value);
    } else {
      gather_values(r);
    }
  };
  const std::size_t size = matrix.logits.first.size;
  if (size > kMaxShortRow ||
      select_nanoseconds(size, k) < select_across_nanoseconds(matrix, k, dtype)) {
    return for_rows(matrix, k, workspaces, select_row);
  }

  for_blocks(matrix, k, workspaces, [&](const RowBlock& block, std::size_t first, Workspace& own) {
    BlockScratch& scratch = *own.block.room_for(1);
    const Values columns = kernels().to_columns(block, scratch.staged);
    const bool is_widened = columns.dtype != returned;
    const std::uint32_t with_nan =
        kernels().select_across(columns, block.rows, k, indices + first * k,
                                is_widened ? static_cast<void*>(scratch.best) : values_of(first));
    if (with_nan) refuse_nan(first + std::countr_zero(with_nan));
    for (std::size_t r = 0; is_widened && r < block.rows; ++r) gather_values(first + r);
  });
}

}  // namespace sbs
