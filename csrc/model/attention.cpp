#include "model/attention.hpp"

#include <algorithm>

#include "model/tree_attention.hpp"

namespace sbs {

Attention::Attention(AttentionShape shape) : shape_(std::move(shape)) {
  shape_.check();
  head_bytes_ = shape_.padded_size() * item_size(shape_.stored());
  pool_ = std::make_shared<SlotPool>(shape_.layers() * shape_.key_heads, 2 * head_bytes_);
}

AttentionPlan Attention::plan(std::span<const AttentionPlan::Part> parts) const {
  // Enough to share each load among many, and few enough that their scores stay in cache.
  constexpr std::size_t kQueriesPerTask = 48;
  const std::size_t rows = std::max<std::size_t>(kQueriesPerTask / shape_.queries_per_key(), 1);
  return AttentionPlan(parts, *pool_, rows, shape_.frequencies);
}

void Attention::store(std::size_t layer, const AttentionPlan& plan, const FloatRows& matrix,
                      ThreadPool& threads) {
  const std::size_t heads = shape_.key_heads, size = shape_.head_size;
  const double nanoseconds = 0.3 * double(plan.rows.size() * heads * size);
  threads.for_ranges(plan.rows.size(), nanoseconds, [&](auto begin, auto end, auto) {
    for (std::size_t r = begin; r < end; ++r) {
      for (std::size_t h = 0; h < heads; ++h) {
        std::byte* to = plan.rows[r].memory + offset_of(layer, h);
        model_kernels().stage_head(matrix[r] + h * size, size, plan.rotation(r), 1, shape_.stored(),
                                   to);
        model_kernels().stage_head(matrix[r] + (heads + h) * size, size, nullptr, 1,
                                   shape_.stored(), to + head_bytes_);
      }
    }
  });
}

void Attention::attend(std::size_t layer, const AttentionPlan& plan, const FloatRows& queries,
                       const FloatRows& out, ThreadPool& threads) {
  if (!plan.prefills.empty()) attend_in_prefills(layer, plan, queries, out, threads);
  scratch_.resize(threads.size());
  const std::size_t groups = plan.groups.size();
  const double nanoseconds = 0.03 * double(plan.reads * shape_.query_heads * shape_.padded_size());
  // Head by head, since neighbouring groups often read the same slots.
  const auto run = [&](std::size_t begin, std::size_t end, std::size_t worker) {
    for (std::size_t i = begin; i < end; ++i) {
      TreeTask(*this, layer, plan, plan.groups[i % groups], i / groups, scratch_[worker])
          .run(queries, out);
    }
  };
  threads.for_ranges(groups * shape_.key_heads, nanoseconds, run);
}

void Attention::attend_in_prefills(std::size_t layer, const AttentionPlan& plan,
                                   const FloatRows& queries, const FloatRows& out,
                                   ThreadPool& threads) {
  const std::size_t size = shape_.padded_size(), heads = shape_.key_heads;
  const DType stored = shape_.stored();
  blocks_.resize(std::max(blocks_.size(), 2 * plan.prefills.size()));
  std::vector<FlashAttention::Packing> packings;
  std::vector<FlashRows> runs;
  for (const auto& [first_row, rows, path] : plan.prefills) {
    KeyBlocks &earlier = blocks_[packings.size()], &latest = blocks_[packings.size() + 1];
    const std::size_t position = path.length - rows;
    earlier.reset(shape_.is_rounded ? std::nullopt : std::optional(stored), size, heads,
                  shape_.first_in_window(layer, position + 1) / kBlockKeys,
                  (path.length - 1) / kBlockKeys * kBlockKeys);
    latest.reset(stored, size, heads, position / kBlockKeys, path.length);
    for (KeyBlocks* each : {&earlier, &latest})
      packings.push_back({each, 0, each->first_block(), each->end_block()});
    runs.push_back({first_row, rows, position, &earlier, 0, &latest, plan.rotation(first_row)});
  }
  flash_.pack(shape_, packings, threads,
              [&](auto index, auto head, auto first, auto count, float* keys, float* values) {
                HeadList list{&plan.paths[plan.prefills[index / 2].path.start + first], count,
                              offset_of(layer, head), size, stored};
                model_kernels().widen_heads(list, keys);
                list.offset += head_bytes_;
                model_kernels().widen_heads(list, values);
              });
  flash_.attend(shape_, layer, runs, queries, out, threads);
}

void Attention::trim() {
  scratch_.clear();
  blocks_.clear();
  pool_->trim();
}

std::size_t Attention::offset_of(std::size_t layer, std::size_t key_head) const {
  return (layer * shape_.key_heads + key_head) * pool_->plane_stride();
}

}  // namespace sbs
