#include "model/forward_pass.hpp"

#include <algorithm>
#include <functional>

#include "model/dispatch.hpp"
#include "model/require.hpp"

namespace sbs {
namespace {

constexpr double kNanosecondsPerValue = 0.4;  // of the work on a row between two matmuls

}  // namespace

FloatRows rows_in(Buffer<float>& buffer, std::size_t count, std::size_t width) {
  const std::size_t stride = (divide_up(width, kLine) | 1) * kLine;
  return {aligned_room(buffer, count * stride), count, stride};
}

ForwardPass::ForwardPass(const Stack& stack, const FloatRows& hidden, PassMemory& memory,
                         ThreadPool& threads)
    : stack_(stack), hidden_(hidden), memory_(memory), threads_(threads) {
  memory.spare_rows.resize(threads.size());
}

void ForwardPass::feed_forward(const Block& block) {
  const FloatRows projected = start_block(block);
  const std::size_t inner = block.last.inputs();
  end_block(block, [&](std::size_t r, float* spare) {
    const float* factors = block.is_gated() ? projected[r] + inner : nullptr;
    model_kernels().activate(block.activation, projected[r], factors, inner, spare);
    return spare;
  });
}

FloatRows ForwardPass::project(const Block& block, const AttentionShape& shape) {
  const FloatRows projected = start_block(block);
  if (!block.query_norm && !block.key_norm) return projected;
  const double nanoseconds = kNanosecondsPerValue * projected.count * block.first.outputs();
  threads_.for_ranges(projected.count, nanoseconds, [&](auto begin, auto end, auto) {
    for (std::size_t r = begin; r < end; ++r) {
      for (std::size_t h = 0; h < shape.query_heads + shape.key_heads; ++h) {
        const Norm& norm = h < shape.query_heads ? block.query_norm : block.key_norm;
        if (norm)
          norm.apply(projected[r] + h * shape.head_size, projected[r] + h * shape.head_size);
      }
    }
  });
  return projected;
}

FloatRows ForwardPass::room_to_attend(const Block& block) {
  return rows_in(memory_.attended, hidden_.count, block.last.inputs());
}

void ForwardPass::add_attended(const Block& block, const FloatRows& attended) {
  end_block(block, [&](std::size_t r, float*) { return attended[r]; });
}

FloatRows ForwardPass::start_block(const Block& block) {
  const FloatRows projected = rows_in(memory_.projected, hidden_.count, block.first.outputs());
  const Norm none;
  apply_to_hidden(stack_.norms_follow ? none : block.norm, block.first, projected);
  return projected;
}

template <class MakeRow>
void ForwardPass::end_block(const Block& block, const MakeRow& make_row) {
  if (block.output_norm) {
    const FloatRows branch = rows_in(memory_.branch, hidden_.count, stack_.width());
    apply(block.last, branch, false, make_row);
    for_hidden_rows([&](std::size_t r) {
      block.output_norm.apply(branch[r], branch[r]);
      std::transform(branch[r], branch[r] + stack_.width(), hidden_[r], hidden_[r], std::plus{});
    });
  } else {
    apply(block.last, hidden_, true, make_row);
  }
  if (stack_.norms_follow) normalize_in_place(block.norm);
}

void ForwardPass::normalize_in_place(const Norm& norm) {
  if (norm) for_hidden_rows([&](std::size_t r) { norm.apply(hidden_[r], hidden_[r]); });
}

template <class Visit>
void ForwardPass::for_hidden_rows(const Visit& visit) {
  const double nanoseconds = kNanosecondsPerValue * hidden_.count * stack_.width();
  threads_.for_ranges(hidden_.count, nanoseconds, [&](auto begin, auto end, auto) {
    for (std::size_t r = begin; r < end; ++r) visit(r);
  });
}

// The queries have been used, so their buffer is free for each copy in turn.
void ForwardPass::keep_only(std::span<const std::int64_t> wanted, FloatRows& attended) {
  const auto is_row = [&](std::int64_t row) {
    return row >= 0 && std::size_t(row) < hidden_.count;
  };
  require_fit(std::ranges::all_of(wanted, is_row), "a wanted row is not in the pass");
  const auto gather = [&](FloatRows& rows, Buffer<float>& home) {
    const FloatRows kept = rows_in(memory_.projected, wanted.size(), rows.stride);
    for (std::size_t r = 0; r < wanted.size(); ++r)
      std::copy_n(rows[wanted[r]], rows.stride, kept[r]);
    std::swap(home, memory_.projected);
    rows = kept;
  };
  gather(hidden_, memory_.hidden);
  gather(attended, memory_.attended);
}

template <class MakeRow>
void ForwardPass::apply(const Linear& linear, const FloatRows& out, bool adds,
                        const MakeRow& make_row) {
  const std::size_t stride = linear.staged_bytes(), size = linear.inputs();
  std::byte* const staged = aligned_room(memory_.staged, out.count * stride);
  float* const scales = memory_.row_scales.room_for(out.count);
  const double nanoseconds = kNanosecondsPerValue * out.count * size;
  threads_.for_ranges(out.count, nanoseconds, [&](auto begin, auto end, std::size_t worker) {
    float* const spare = aligned_room(memory_.spare_rows[worker], size);
    for (std::size_t r = begin; r < end; ++r)
      scales[r] = linear.stage(make_row(r, spare), spare, staged + r * stride);
  });
  linear.multiply({staged, out.count, stride, scales}, out, adds, threads_);
}

void ForwardPass::apply_to_hidden(const Norm& norm, const Linear& linear, const FloatRows& out) {
  apply(linear, out, false, [&](std::size_t r, float* spare) {
    if (!norm) return hidden_[r];
    norm.apply(hidden_[r], spare);
    return spare;
  });
}

}  // namespace sbs
