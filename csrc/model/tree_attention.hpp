// Attention for rows that share a trunk and then part, as those of a search do.
#pragma once

#include <algorithm>

#include "model/attention.hpp"
#include "model/dispatch.hpp"

namespace sbs {

// The queries of one group of rows that read one key head.
class Attention::TreeTask {
 public:
  TreeTask(const Attention& attention, std::size_t layer, const AttentionPlan& plan,
           const AttentionPlan::Group& group, std::size_t key_head, Buffer<float>& scratch)
      : shape_(attention.shape_),
        plan_(plan),
        group_(group),
        rows_(&plan.rows[group.first_row], group.rows),
        layer_(layer),
        heads_(shape_.queries_per_key()),
        first_head_(key_head * heads_),
        size_(shape_.padded_size()),
        keys_offset_(attention.offset_of(layer, key_head)),
        values_offset_(keys_offset_ + attention.head_bytes_) {
    unread_ = group.trunk.length;
    for (const AttentionPlan::Row& row : rows_) {
      longest_tail_ = std::max(longest_tail_, row.tail.length);
      unread_ = std::min(unread_, first_in_window(row));
    }
    // The kernels may write a line too far. An odd number of lines spreads rows over the cache.
    stride_ = ((divide_up(group.trunk.length - unread_ + longest_tail_, kLine) + 1) | 1) * kLine;
    const std::size_t count = rows_.size() * heads_;
    queries_ = aligned_room(scratch, count * (2 * size_ + stride_ + 1));
    mixed_ = queries_ + count * size_;
    scores_ = mixed_ + count * size_;
    totals_ = scores_ + count * stride_;
  }

  void run(const FloatRows& queries, const FloatRows& out) {
    const std::size_t head_size = shape_.head_size;
    prefetch_starts();
    for_queries([&](std::size_t q, std::size_t row, std::size_t head) {
      model_kernels().stage_head(queries[row] + head * head_size, head_size,
                                 plan_.rotation(layer_, row), shape_.scales[layer_], DType::float32,
                                 queries_ + q * size_);
    });
    for_stretches(keys_offset_, kLine,
                  [&](std::size_t q, std::size_t count, const HeadList& keys, float* at) {
                    model_kernels().score_keys(queries_ + q * size_, count, keys, at, stride_);
                  });
    for_queries([&](std::size_t q, std::size_t row, std::size_t head) {
      totals_[q] = weigh(scores_ + q * stride_, plan_.rows[row], head);
    });
    std::fill(mixed_, scores_, 0.f);
    for_stretches(values_offset_, 4 * kLine,
                  [&](std::size_t q, std::size_t count, const HeadList& values, float* at) {
                    model_kernels().mix_values(at, stride_, count, values, mixed_ + q * size_);
                  });
    for_queries([&](std::size_t q, std::size_t row, std::size_t head) {
      const float share = 1 / totals_[q];
      std::transform(mixed_ + q * size_, mixed_ + q * size_ + head_size,
                     out[row] + head * head_size, [share](float sum) { return sum * share; });
    });
  }

 private:
  std::size_t first_in_window(const AttentionPlan::Row& row) const {
    return shape_.first_in_window(layer_, row.position + 1);
  }

  // The weights have pushed every slot out of the cache since the last step. The kernel fetches
  // later slots as it goes.
  void prefetch_starts() const {
    const auto prefetch = [&](std::size_t start, std::size_t length) {
      for (std::size_t i = 0; i < std::min(length, kLine); ++i) {
        for (std::size_t byte = keys_offset_; byte < 2 * values_offset_ - keys_offset_; byte += 64)
          __builtin_prefetch(plan_.paths[start + i] + byte, 0, 2);
      }
    };
    prefetch(group_.trunk.start + unread_, group_.trunk.length - unread_);
    for (const AttentionPlan::Row& row : rows_) prefetch(row.tail.start, row.tail.length);
  }

  // Calls `visit(query, its row in the plan, its head)`.
  template <class Visit>
  void for_queries(const Visit& visit) const {
    for (std::size_t r = 0, q = 0; r < rows_.size(); ++r) {
      for (std::size_t h = 0; h < heads_; ++h) visit(q++, group_.first_row + r, first_head_ + h);
    }
  }

  // Calls `visit(first query, count of queries, heads, their first score)` for the trunk, and then
  // for the tails. Every query thus meets its slots from the root down. One step's slots are
  // neighbours, so the tails take turns, each going so many `depths` further.
  template <class Visit>
  void for_stretches(std::size_t offset, std::size_t depths, const Visit& visit) const {
    const auto heads_in = [&](std::size_t start, std::size_t length, std::size_t more) {
      return HeadList{plan_.paths.data() + start, length, offset, size_, shape_.stored(), more};
    };
    const std::size_t shared = group_.trunk.length - unread_;
    visit(0, rows_.size() * heads_, heads_in(group_.trunk.start + unread_, shared, 0), scores_);
    for (std::size_t depth = 0; depth < longest_tail_; depth += depths) {
      for (std::size_t r = 0; r < rows_.size(); ++r) {
        const auto [start, length] = rows_[r].tail;
        if (length <= depth) continue;
        const std::size_t count = std::min(depths, length - depth);
        visit(r * heads_, heads_, heads_in(start + depth, count, length - depth - count),
              scores_ + r * heads_ * stride_ + shared + depth);
      }
    }
  }

  // Turns one query's scores into weights, and returns their sum.
  float weigh(float* scores, const AttentionPlan::Row& row, std::size_t head) const {
    const std::size_t first = first_in_window(row), count = row.position + 1 - first;
    float* visible = std::fill_n(scores, first - unread_, 0.f);
    shape_.add_bias(head, row.position, first, count, visible);
    return model_kernels().weigh_scores(visible, count);
  }

  const AttentionShape& shape_;
  const AttentionPlan& plan_;
  const AttentionPlan::Group& group_;
  const std::span<const AttentionPlan::Row> rows_;
  const std::size_t layer_, heads_, first_head_, size_, keys_offset_, values_offset_;
  std::size_t unread_;  // slots at the start of the trunk that are in no row's window
  std::size_t longest_tail_ = 0, stride_;
  float *queries_, *mixed_, *scores_, *totals_;
};

}  // namespace sbs
