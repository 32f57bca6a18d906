// A whole model: a decoder, and perhaps an encoder. One thread at a time may call it.
#pragma once

#include "model/attention.hpp"
#include "model/encoder.hpp"

namespace sbs {

class Transformer {
 public:
  // Rows of a call that belong to one request. `source` is null without an encoder.
  struct Part {
    AttentionPlan::Part slots;
    const EncodedSource* source;
  };

  // The `arena` holds the stacks' weights. Throws unless every size fits every other.
  Transformer(Arena arena, Stack decoder, AttentionShape, std::optional<Encoder>,
              std::size_t threads);

  std::size_t vocabulary() const { return decoder_.output.outputs(); }
  const Attention& attention() const { return attention_; }
  std::size_t cache_bytes() const;

  // These are as in Encoder.
  Encoding start_encoding(std::span<const std::int64_t> tokens,
                          std::span<const std::size_t> lengths);
  Encoding start_encoding(const float* features, std::size_t channels, std::size_t frames);
  std::vector<EncodedSource> advance(Encoding&, std::size_t tokens);

  // Reads a token into each of the parts' slots, and writes the logits of the `wanted` rows.
  void decode(std::span<const Part>, std::span<const std::int64_t> tokens,
              std::span<const std::int64_t> wanted, float* logits);

  // Gives back to the system what unusually large requests have left unused.
  void trim();

 private:
  Encoder& encoder();

  Arena arena_;
  Stack decoder_;
  Attention attention_;
  std::optional<Encoder> encoder_;
  ThreadPool threads_;
  PassMemory memory_;
  std::size_t most_rows_ = 0;   // of a call or a source, since the last trim
  std::size_t kept_bytes_ = 0;  // of the vacant slots that the last trim could not free
};

}  // namespace sbs
