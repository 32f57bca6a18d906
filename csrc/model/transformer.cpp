#include "model/transformer.hpp"

#include <cstdlib>
#if defined(__GLIBC__)
#include <malloc.h>
#endif

#include "model/require.hpp"

namespace sbs {

Transformer::Transformer(Arena arena, Stack decoder, AttentionShape shape,
                         std::optional<Encoder> encoder, std::size_t threads)
    : arena_(std::move(arena)),
      decoder_(std::move(decoder)),
      attention_(std::move(shape)),
      encoder_(std::move(encoder)),
      threads_(threads) {
  require_fit(decoder_.convolutions.empty(), "a decoder reads tokens");
  decoder_.check(attention_.shape(), encoder_ ? &encoder_->cross_shape() : nullptr, decoder_);
}

std::size_t Transformer::cache_bytes() const {
  const SlotPool& pool = attention_.pool();
  return pool.in_use() * pool.slot_bytes() + (encoder_ ? encoder_->bytes_in_use() : 0);
}

Encoder& Transformer::encoder() {
  require_fit(encoder_.has_value(), "this model has no encoder");
  return *encoder_;
}

Encoding Transformer::start_encoding(std::span<const std::int64_t> tokens,
                                     std::span<const std::size_t> lengths) {
  most_rows_ = std::max(most_rows_, tokens.size());
  return encoder().start(tokens, lengths, decoder_);
}

Encoding Transformer::start_encoding(const float* features, std::size_t channels,
                                     std::size_t frames) {
  return encoder().start(features, channels, frames, threads_);
}

std::vector<EncodedSource> Transformer::advance(Encoding& encoding, std::size_t tokens) {
  return encoder().advance(encoding, tokens, memory_, threads_);
}

void Transformer::decode(std::span<const Part> parts, std::span<const std::int64_t> tokens,
                         std::span<const std::int64_t> wanted, float* logits) {
  std::vector<AttentionPlan::Part> slots;
  std::vector<Encoder::Readers> readers;
  for (const Part& part : parts) {
    slots.push_back(part.slots);
    readers.push_back({part.slots.rows->list().size(), part.source});
  }
  const AttentionPlan plan = attention_.plan(slots);
  require_fit(tokens.size() == plan.rows.size(), "one token for each slot");
  most_rows_ = std::max(most_rows_, tokens.size());
  const FloatRows hidden = rows_in(memory_.hidden, tokens.size(), decoder_.width());
  threads_.for_ranges(hidden.count, 3.0 * hidden.count * hidden.stride,
                      [&](auto r, auto end, auto) {
                        for (; r < end; ++r)
                          decoder_.embed(tokens[r], plan.rows[r].position, decoder_, hidden[r]);
                      });

  ForwardPass pass(decoder_, hidden, memory_, threads_);
  pass.apply_first_norm();
  const std::size_t own_layers = attention_.shape().layers();
  const std::size_t cross_layers = encoder_ ? encoder_->cross_shape().layers() : 0;
  std::size_t own_layer = 0, cross_layer = 0;
  for (const Block& block : decoder_.blocks) {
    if (block.kind == Block::Kind::feed_forward) {
      pass.feed_forward(block);
      continue;
    }
    FloatRows attended = pass.room_to_attend(block);
    if (block.kind == Block::Kind::self_attention) {
      const FloatRows projected = pass.project(block, attention_.shape());
      attention_.store(own_layer, plan, projected.from_column(block.last.inputs()), threads_);
      if (wanted.empty() && own_layer + 1 == own_layers) return;
      attention_.attend(own_layer++, plan, projected, attended, threads_);
    } else {
      const FloatRows queries = pass.project(block, encoder_->cross_shape());
      encoder_->cross_attend(cross_layer++, readers, queries, attended, threads_);
    }
    if (own_layer == own_layers && cross_layer == cross_layers) pass.keep_only(wanted, attended);
    pass.add_attended(block, attended);
  }
  pass.finish({logits, wanted.size(), vocabulary()});
}

void Transformer::trim() {
  constexpr std::size_t kUsualRows = 1024, kUsualBytes = 1 << 26;
  const SlotPool& pool = attention_.pool();
  const std::size_t vacant_bytes = pool.vacant() * pool.slot_bytes();
  if (most_rows_ <= kUsualRows && vacant_bytes <= kept_bytes_ + kUsualBytes) return;
  most_rows_ = 0;
  memory_ = {};
  attention_.trim();
  kept_bytes_ = pool.vacant() * pool.slot_bytes();
#if defined(__GLIBC__)
  malloc_trim(0);  // which would keep even large blocks for itself
#endif
}

}  // namespace sbs
