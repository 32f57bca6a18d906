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
  return AttentionPlan(parts, *pool_, rows, shape_.rotaries);
}

void Attention::store(std::size_t layer, const AttentionPlan& plan, const FloatRows& matrix,
                      ThreadPool& threads) {
  const std::size_t heads = shape_.key_heads, size = shape_.head_size;
  const double nanoseconds = 0.3 * double(plan.rows.size() * heads * size);
  threads.for_ranges(plan.rows.size(), nanoseconds, [&](auto begin, auto end, auto) {
    for (std::size_t r = begin; r < end; ++r) {
      for (std::size_t h = 0; h < heads; ++h) {
        std::byte* to = plan.rows[r].memory + offset_of(layer, h);
        model_kernels().stage_head(matrix[r] + h * size, size, plan.rotation(layer, r), 1,
                                   shape_.stored(), to);
        model_kernels().stage_head(matrix[r] + (heads + h) * size, size, {}, 1, shape_.stored(),
                                   to + head_bytes_);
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

// Requests with one system prompt share its packed blocks. Going a few prefills at a time keeps the
// packed copies small, however many there are.
void Attention::attend_in_prefills(std::size_t layer, const AttentionPlan& plan,
                                   const FloatRows& queries, const FloatRows& out,
                                   ThreadPool& threads) {
  const std::size_t size = shape_.padded_size(), heads = shape_.key_heads;
  const DType stored = shape_.stored();
  std::vector<FlashAttention::Packing> packings;
  std::vector<const std::byte* const*> paths;  // for each packing
  std::vector<FlashRows> runs;
  const auto fill = [&](auto index, auto head, auto first, auto count, float* keys, float* values) {
    HeadList list{paths[index] + first, count, offset_of(layer, head), size, stored};
    model_kernels().widen_heads(list, keys);
    list.offset += head_bytes_;
    model_kernels().widen_heads(list, values);
  };
  const auto finish_runs = [&] {
    flash_.pack(shape_, packings, threads, fill);
    flash_.attend(shape_, layer, runs, queries, out, threads);
    packings.clear();
    paths.clear();
    runs.clear();
  };
  const std::byte* packed_end = nullptr;  // the last slot in `earlier_blocks_`
  for (const auto& [first_row, rows, path] : plan.prefills) {
    const std::size_t position = path.length - rows;
    const std::size_t first = shape_.first_in_window(layer, position + 1) / kBlockKeys;
    const std::size_t end = (path.length - 1) / kBlockKeys * kBlockKeys;
    const auto* const slots = &plan.paths[path.start];
    const bool is_packed =
        end == 0 || (slots[end - 1] == packed_end && first >= earlier_blocks_.first_block());
    if (!is_packed || runs.size() == latest_blocks_.size()) finish_runs();
    const auto add = [&](KeyBlocks& blocks, auto dtype, std::size_t block, std::size_t length) {
      blocks.reset(dtype, size, heads, block, length);
      packings.push_back({&blocks, 0, block, blocks.end_block()});
      paths.push_back(slots);
    };
    if (!is_packed) {
      add(earlier_blocks_, shape_.is_rounded ? std::nullopt : std::optional(stored), first, end);
      packed_end = slots[end - 1];
    }
    KeyBlocks& latest = latest_blocks_[runs.size()];
    add(latest, stored, position / kBlockKeys, path.length);
    runs.push_back(
        {first_row, rows, position, &earlier_blocks_, 0, &latest, plan.rotation(layer, first_row)});
  }
  finish_runs();
}

void Attention::trim() {
  scratch_.clear();
  earlier_blocks_ = {};
  latest_blocks_ = {};
  pool_->trim();
}

std::size_t Attention::offset_of(std::size_t layer, std::size_t key_head) const {
  return (layer * shape_.key_heads + key_head) * pool_->plane_stride();
}

}  // namespace sbs
