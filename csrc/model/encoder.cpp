#include "model/encoder.hpp"

#include <algorithm>

#include "model/dispatch.hpp"
#include "model/require.hpp"

namespace sbs {

Encoder::Encoder(Stack stack, AttentionShape own, AttentionShape cross, const Stack& decoder)
    : stack_(std::move(stack)),
      own_(std::move(own)),
      cross_(std::move(cross)),
      bytes_in_use_(std::make_shared<std::atomic<std::size_t>>(0)) {
  for (const AttentionShape* shape : {&own_, &cross_}) {
    shape->check();
    require_fit(shape->rotaries.empty() && std::ranges::max(shape->windows) == 0,
                "attention to a source has no rotary embedding and no window");
  }
  stack_.check(own_, nullptr, decoder);
  require_fit(stack_.output.outputs() == 2 * cross_.layers() * cross_.key_heads * cross_.head_size,
              "the encoder's output does not fit cross-attention");
  for (std::size_t b = 0; b < stack_.blocks.size(); ++b) {
    if (stack_.blocks[b].kind != Block::Kind::feed_forward) attention_blocks_.push_back(b);
  }
}

Encoding Encoder::with_room(std::span<const std::size_t> lengths) const {
  Encoding encoding;
  encoding.owner_ = bytes_in_use_.get();
  encoding.stages_ = own_.layers() + 1;
  std::size_t rows = 0;
  for (const std::size_t length : lengths) {
    require_fit(length > 0 && length <= 1 << 30, "a source needs a token");
    encoding.sources_.push_back({rows, length});
    rows += length;
  }
  require_fit(lengths.size() == 1 || (rows > 0 && rows <= kChunkRows),
              "only short sources are encoded together");
  encoding.hidden_ = rows_in(encoding.hidden_memory_, rows, stack_.width());
  encoding.queries_ = rows_in(encoding.query_memory_, rows, own_.query_heads * own_.head_size);
  return encoding;
}

Encoding Encoder::start(std::span<const std::int64_t> tokens, std::span<const std::size_t> lengths,
                        const Stack& decoder) const {
  require_fit(stack_.convolutions.empty(), "this encoder does not read tokens");
  Encoding encoding = with_room(lengths);
  require_fit(tokens.size() == encoding.hidden_.count, "the lengths do not fit the tokens");
  for (const Encoding::Source& source : encoding.sources_) {
    for (std::size_t i = 0, r = source.first_row; i < source.length; ++i, ++r)
      stack_.embed(tokens[r], i, decoder, encoding.hidden_[r]);
  }
  return encoding;
}

Encoding Encoder::start(const float* features, std::size_t channels, std::size_t frames,
                        ThreadPool& threads) const {
  require_fit(!stack_.convolutions.empty() && stack_.convolutions[0].channels() == channels,
              "this encoder does not read features of this shape");
  const std::size_t length = stack_.rows_for(frames);
  Encoding encoding = with_room({&length, 1});
  stack_.convolve(features, frames, encoding.hidden_, threads);
  return encoding;
}

std::vector<EncodedSource> Encoder::advance(Encoding& encoding, std::size_t tokens,
                                            PassMemory& memory, ThreadPool& threads) {
  require_fit(encoding.owner_ == bytes_in_use_.get() && encoding.unread() > 0,
              "the encoding is done, or is another model's");
  const std::size_t left = encoding.unread() - std::min(tokens, encoding.unread());
  while (encoding.unread() > left) run_chunk(encoding, memory, threads);
  std::vector<EncodedSource> sources;
  if (encoding.unread() > 0) return sources;
  for (Encoding::Source& source : encoding.sources_) {
    EncodedSource& encoded = sources.emplace_back(EncodedSource());
    encoded.blocks_ = std::move(source.keys);
    encoded.bytes_in_use_ = bytes_in_use_;
    *bytes_in_use_ += encoded.blocks_.bytes();
  }
  return sources;
}

void Encoder::run_chunk(Encoding& encoding, PassMemory& memory, ThreadPool& threads) {
  const std::size_t stage = encoding.stage_, first = encoding.row_;
  const std::size_t count = std::min(kChunkRows, encoding.hidden_.count - first);
  const FloatRows queries = encoding.queries_.rows(first, count);
  ForwardPass pass(stack_, encoding.hidden_.rows(first, count), memory, threads);
  std::size_t b = 0;
  if (stage == 0) {
    pass.apply_first_norm();
  } else {
    std::vector<FlashRows> runs;
    for (const Encoding::Source& source : encoding.sources_)
      runs.push_back({source.first_row, std::min(source.length, count), first, &source.keys});
    b = attention_blocks_[stage - 1];
    const FloatRows attended = pass.room_to_attend(stack_.blocks[b]);
    flash_.attend(own_, stage - 1, runs, queries, attended, threads);
    pass.add_attended(stack_.blocks[b++], attended);
  }
  const bool is_last = stage == own_.layers();
  for (; b < (is_last ? stack_.blocks.size() : attention_blocks_[stage]); ++b)
    pass.feed_forward(stack_.blocks[b]);
  if (is_last) {
    const FloatRows output = rows_in(memory.projected, count, stack_.output.outputs());
    pass.finish(output);
    pack_chunk(encoding, cross_, cross_.layers(), output, threads);
  } else {
    const FloatRows projected = pass.project(stack_.blocks[b], own_);
    const std::size_t inner = own_.query_heads * own_.head_size;
    for (std::size_t r = 0; r < count; ++r) std::copy_n(projected[r], inner, queries[r]);
    pack_chunk(encoding, own_, 1, projected.from_column(inner), threads);
  }
  if ((encoding.row_ += count) < encoding.hidden_.count) return;
  for (Encoding::Source& source : encoding.sources_) std::swap(source.keys, source.next_keys);
  encoding.row_ = 0;
  ++encoding.stage_;
}

void Encoder::pack_chunk(Encoding& encoding, const AttentionShape& shape, std::size_t layers,
                         const FloatRows& rows, ThreadPool& threads) {
  const std::size_t heads = shape.key_heads, size = shape.head_size, padded = shape.padded_size();
  const std::size_t first = encoding.row_;
  std::vector<FlashAttention::Packing> packings;
  for (Encoding::Source& source : encoding.sources_) {
    // A short source is a small part of the work, so it keeps more of its precision.
    const bool is_int8 = shape.is_rounded && source.length > kBlockKeys;
    if (first == 0) {
      source.next_keys.reset(is_int8 ? std::nullopt : std::optional(shape.stored()), padded,
                             layers * heads, 0, source.length);
    }
    const std::size_t end = divide_up(std::min(first + rows.count, source.length), kBlockKeys);
    for (std::size_t layer = 0; layer < layers; ++layer)
      packings.push_back({&source.next_keys, layer * heads, first / kBlockKeys, end});
  }
  flash_.pack(shape, packings, threads,
              [&](auto index, auto head, auto first_key, auto count, float* keys, float* values) {
                const std::size_t row = encoding.sources_[index / layers].first_row + first_key;
                const float* from = rows[row - first] + (index % layers * 2 * heads + head) * size;
                for (std::size_t k = 0; k < count; ++k, from += rows.stride) {
                  // The rows lie too far apart for the hardware to fetch them ahead.
                  for (std::size_t i = 0; i < size; i += kLine) {
                    __builtin_prefetch(from + 8 * rows.stride + i);
                    __builtin_prefetch(from + 8 * rows.stride + heads * size + i);
                  }
                  const auto stage = model_kernels().stage_head;
                  stage(from, size, {}, 1, DType::float32, keys + k * padded);
                  stage(from + heads * size, size, {}, 1, DType::float32, values + k * padded);
                }
              });
}

void Encoder::cross_attend(std::size_t layer, std::span<const Readers> readers,
                           const FloatRows& queries, const FloatRows& out, ThreadPool& threads) {
  std::vector<FlashRows> runs;
  for (std::size_t first = 0; const auto& [rows, source] : readers) {
    require_fit(source && source->bytes_in_use_ == bytes_in_use_,
                "each row needs a source that this model has encoded");
    runs.push_back({first, rows, 0, &source->blocks_, layer * cross_.key_heads});
    first += rows;
  }
  flash_.attend(cross_, layer, runs, queries, out, threads);
}

}  // namespace sbs
