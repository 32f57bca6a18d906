#include "model/flash_attention.hpp"

#include <algorithm>
#include <utility>

#include "model/dispatch.hpp"

namespace sbs {
namespace {

// Two of the widest tiles. Their scores and a block of keys stay in the first cache.
constexpr std::size_t kFlashQueries = 24;

// The queries of some rows that read one key head. A prompt's rows lie in one block.
class FlashTask {
 public:
  FlashTask(const AttentionShape& shape, std::size_t layer, const FlashRows& rows,
            std::size_t key_head, Buffer<float>& scratch)
      : shape_(shape), layer_(layer), rows_(rows), key_head_(key_head) {
    const std::size_t count = rows.count * shape.queries_per_key(), size = shape.padded_size();
    const std::size_t lanes = divide_up(count, kLine) * kLine;
    float* next = aligned_room(scratch, count * (3 * size + 2 * kScoreStride) + 5 * lanes);
    const auto take = [&](std::size_t floats) { return std::exchange(next, next + floats); };
    state_ = {.count = count,
              .size = size,
              .queries = take(count * size),
              .mixed = take(count * size),
              .scores = take(count * kScoreStride),
              .levels = reinterpret_cast<std::uint8_t*>(take(count * kBlockKeys / 4)),
              .highest = take(lanes),
              .totals = take(lanes),
              .block_scales = take(lanes),
              .block_totals = take(lanes)};
    query_scales_ = take(lanes);
    query_levels_ = reinterpret_cast<std::byte*>(next);
    std::fill_n(state_.mixed, count * size, 0.f);
    std::fill_n(state_.highest, lanes, kNoScore);
    std::fill(state_.totals, query_scales_, 0.f);
  }

  void run(const FloatRows& queries, const FloatRows& out) {
    const std::size_t head_size = shape_.head_size, size = state_.size;
    const std::size_t position = rows_.first_position, own_block = position / kBlockKeys;
    const std::size_t first = shape_.first_in_window(layer_, position + 1) / kBlockKeys;
    const std::size_t end = rows_.latest ? own_block : rows_.keys->end_block();
    for_queries([&](std::size_t q, std::size_t row, std::size_t head) {
      float* const query = state_.queries + q * size;
      model_kernels().stage_head(queries[rows_.first_row + row] + head * head_size, head_size,
                                 rows_.rotation.rows_later(row), shape_.scales[layer_],
                                 DType::float32, query);
      if (first < end && rows_.keys->layout(first).keys.is_int8())
        query_scales_[q] = rows_.keys->layout(first).keys.quantize(query, query_levels_ + q * size);
    });
    for (std::size_t block = first; block < end; ++block)
      add_block(*rows_.keys, block, rows_.keys->layout(block).count);
    if (rows_.latest) add_block(*rows_.latest, own_block, position % kBlockKeys + rows_.count);
    for_queries([&](std::size_t q, std::size_t row, std::size_t head) {
      const float *mixed = state_.mixed + q * size, share = 1 / state_.totals[q];
      std::transform(mixed, mixed + head_size, out[rows_.first_row + row] + head * head_size,
                     [share](float sum) { return sum * share; });
    });
  }

 private:
  // Calls `visit(query, its row among ours, its head)`.
  template <class Visit>
  void for_queries(const Visit& visit) const {
    const std::size_t heads = shape_.queries_per_key();
    for (std::size_t row = 0, q = 0; row < rows_.count; ++row) {
      for (std::size_t h = 0; h < heads; ++h) visit(q++, row, key_head_ * heads + h);
    }
  }

  // Reads the first `keys` of a block.
  void add_block(const KeyBlocks& blocks, std::size_t block, std::size_t keys) const {
    const BlockLayout& layout = blocks.layout(block);
    const std::byte* const memory = blocks.memory(rows_.first_plane + key_head_, block);
    const std::size_t count = state_.count, size = state_.size;
    const bool is_int8 = layout.keys.is_int8();
    const auto bytes = [](const auto* data) { return reinterpret_cast<const std::byte*>(data); };
    const StagedRows queries = is_int8 ? StagedRows{query_levels_, count, size, query_scales_}
                                       : StagedRows{bytes(state_.queries), count, 4 * size};
    layout.keys.multiply(queries, memory + layout.keys_offset, keys,
                         {state_.scores, count, kScoreStride}, false);
    adjust_scores(block * kBlockKeys, keys);
    model_kernels().weigh_block(state_, keys,
                                is_int8 ? reinterpret_cast<const float*>(memory) : nullptr,
                                layout.values.has_signed_levels());
    const StagedRows weights{is_int8 ? bytes(state_.levels) : bytes(state_.scores), count,
                             is_int8 ? kBlockKeys : 4 * kScoreStride, state_.block_scales};
    layout.values.up_to(keys).multiply(weights, memory + layout.values_offset, size,
                                       {state_.mixed, count, size}, true);
  }

  void adjust_scores(std::size_t first_key, std::size_t keys) const {
    const std::size_t last_length = rows_.first_position + rows_.count;
    const bool masks = rows_.latest && (first_key + keys > rows_.first_position + 1 ||
                                        first_key < shape_.first_in_window(layer_, last_length));
    if (!masks && shape_.bias.empty()) return;
    for_queries([&](std::size_t q, std::size_t row, std::size_t head) {
      float* const scores = state_.scores + q * kScoreStride;
      const std::size_t position = rows_.first_position + row;
      shape_.add_bias(head, position, first_key, keys, scores);
      if (!masks) return;
      const auto score_of = [&](std::size_t key) {
        return scores + (std::clamp(key, first_key, first_key + keys) - first_key);
      };
      std::fill(scores, score_of(shape_.first_in_window(layer_, position + 1)), -float(kInfinity));
      std::fill(score_of(position + 1), scores + keys, -float(kInfinity));
    });
  }

  const AttentionShape& shape_;
  const std::size_t layer_;
  const FlashRows& rows_;
  const std::size_t key_head_;
  FlashState state_;
  float* query_scales_;
  std::byte* query_levels_;
};

}  // namespace

void FlashAttention::attend(const AttentionShape& shape, std::size_t layer,
                            std::span<const FlashRows> runs, const FloatRows& queries,
                            const FloatRows& out, ThreadPool& threads) {
  const std::size_t most = std::max<std::size_t>(kFlashQueries / shape.queries_per_key(), 1);
  std::vector<FlashRows> groups;
  double reads = 0;
  for (FlashRows left : runs) {
    while (left.count > 0) {
      FlashRows& group = groups.emplace_back(left);
      const std::size_t room = left.latest ? kBlockKeys - left.first_position % kBlockKeys : most;
      group.count = std::min({left.count, most, room});
      left.first_row += group.count;
      left.first_position += group.count;
      left.count -= group.count;
      left.rotation = left.rotation.rows_later(group.count);
      // Few rows wait for the keys as long as six would.
      reads += double(std::max<std::size_t>(group.count, 6)) *
               (left.latest ? left.first_position + 64 : left.keys->end_block() * kBlockKeys);
    }
  }
  scratch_.resize(threads.size());
  const double nanoseconds = 0.007 * reads * double(shape.query_heads * shape.padded_size());
  // Head by head, since neighbouring groups often read the same keys.
  const auto run = [&](std::size_t begin, std::size_t end, std::size_t worker) {
    for (std::size_t i = begin; i < end; ++i) {
      FlashTask(shape, layer, groups[i % groups.size()], i / groups.size(), scratch_[worker])
          .run(queries, out);
    }
  };
  threads.for_ranges(groups.size() * shape.key_heads, nanoseconds, run);
}

}  // namespace sbs
