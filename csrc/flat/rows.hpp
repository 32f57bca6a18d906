// What top_k and gumbel_top_k share: how rows, and parts of a long row, go to threads.
#pragma once

#include "flat/flat.hpp"
#include "search/workspace.hpp"

namespace sbs {

inline std::size_t threads_for_rows(const Matrix& matrix, double nanoseconds_each,
                                    ThreadWorkspaces& workspaces) {
  return matrix.rows > 1 ? workspaces.workers.threads_for(nanoseconds_each * matrix.rows) : 1;
}

// Calls `body(row, workspace)` for each row, spreading the rows when there are enough of them.
template <class Body>
void for_rows(const Matrix& matrix, std::size_t k, ThreadWorkspaces& workspaces, const Body& body) {
  const std::size_t size = matrix.logits.first.size;
  const double each = row_nanoseconds(size) + 10.0 * std::min(k, size);
  workspaces.for_each(matrix.rows, threads_for_rows(matrix, each, workspaces), workspaces.lead(),
                      body);
}

// The same for short rows, as `body(block, its first row, workspace)`.
template <class Body>
void for_blocks(const Matrix& matrix, std::size_t k, ThreadWorkspaces& workspaces,
                const Body& body) {
  const std::size_t size = matrix.logits.first.size;
  const double each = 5 + 0.5 * size + 2.0 * std::min(k, size);
  const auto visit = [&](std::size_t block, Workspace& own) {
    const std::size_t first = block * kLine, rows = std::min(kLine, matrix.rows - first);
    body(RowBlock{matrix.logits.row(first), matrix.logits.stride, rows}, first, own);
  };
  workspaces.for_each(divide_up(matrix.rows, kLine), threads_for_rows(matrix, each, workspaces),
                      workspaces.lead(), visit);
}

// Rough times to select k from one short row: by itself, and as its share of a block's insertions.
inline double select_nanoseconds(std::size_t size, std::size_t k) {
  return k == 1 ? 20 + 0.05 * size : 60 + std::min(2.0 * size, 10.0 * k);
}

inline double select_across_nanoseconds(const Matrix& matrix, std::size_t k, DType dtype) {
  const double size = matrix.logits.first.size, insertions = k * (size - 0.5 * k);
  const std::size_t registers = kernels().registers_per_line * (dtype == DType::float64 ? 2 : 1);
  return registers * (0.85 * insertions + 1.3 * size) /
         std::clamp<std::size_t>(matrix.rows, 1, kLine);
}

// TopK::select over `size` values, which `read(begin, count, workspace)` gives a part at a time.
// A part stays in cache for both of the passes over it, and parts can go to different threads.
template <class Read>
std::span<const Ranked> select_best(std::size_t size, std::size_t k, ThreadWorkspaces& workspaces,
                                    Workspace& own, const Read& read) {
  const std::size_t least_part = std::max<std::size_t>(1 << 18, 512 * k);
  if (size < 2 * least_part) return own.sampling.top_k.select(read(0, size, own), k);
  const std::size_t parts = size / least_part;

  const auto start_of = [&](std::size_t part) {
    return part == parts ? size : part * size / parts / kLine * kLine;
  };
  const std::span finalists(own.finalists.room_for(parts * k), parts * k);
  const std::size_t threads = workspaces.workers.threads_for(row_nanoseconds(size));
  workspaces.for_each(parts, threads, own, [&](std::size_t part, Workspace& workspace) {
    const std::size_t begin = start_of(part), count = start_of(part + 1) - begin;
    Ranked* out = &finalists[part * k];
    out->value = std::numeric_limits<double>::quiet_NaN();  // stays if the part holds NaN
    for (const Ranked& item : workspace.sampling.top_k.select(read(begin, count, workspace), k)) {
      *out++ = {item.value, static_cast<std::uint32_t>(begin + item.index)};
    }
  });
  for (std::size_t part = 0; part < parts; ++part) {
    if (std::isnan(finalists[part * k].value)) return {};
  }
  own.sampling.top_k.sort(finalists, k);
  return finalists.first(k);
}

}  // namespace sbs
