// An encoder, and the decoder's cross-attention to what it has read.
#pragma once

#include <atomic>
#include <memory>

#include "model/flash_attention.hpp"
#include "model/forward_pass.hpp"

namespace sbs {

// One source's keys and values for every layer of cross-attention.
class EncodedSource {
 public:
  EncodedSource(EncodedSource&&) = default;
  ~EncodedSource() {
    if (bytes_in_use_) *bytes_in_use_ -= blocks_.bytes();
  }

 private:
  friend class Encoder;
  EncodedSource() = default;

  KeyBlocks blocks_;
  std::shared_ptr<std::atomic<std::size_t>> bytes_in_use_;  // its encoder's
};

// Sources on their way through an encoder. A stage runs from one attention to the next, and takes
// the rows a chunk at a time, so the work can pause often and its activations stay in the cache.
class Encoding {
 public:
  Encoding(Encoding&&) = default;

  // The work that is left, as so many tokens through the whole encoder. 0 once it is done.
  std::size_t unread() const {
    return divide_up((stages_ - stage_) * hidden_.count - row_, stages_);
  }

 private:
  friend class Encoder;
  Encoding() = default;

  struct Source {
    std::size_t first_row, length;
    KeyBlocks keys = {}, next_keys = {};  // that this stage reads, and that it makes
  };

  const void* owner_;
  std::vector<Source> sources_;
  Buffer<float> hidden_memory_, query_memory_;
  FloatRows hidden_, queries_;
  std::size_t stages_, stage_ = 0, row_ = 0;
};

class Encoder {
 public:
  // Consecutive rows of the decoder, and the source that they read.
  struct Readers {
    std::size_t rows;
    const EncodedSource* source;
  };

  // Throws unless every size fits every other.
  Encoder(Stack, AttentionShape own, AttentionShape cross, const Stack& decoder);

  const AttentionShape& cross_shape() const { return cross_; }
  std::size_t bytes_in_use() const { return *bytes_in_use_; }

  // The sources' tokens lie end to end. If there are several, they have at most kChunkRows in all.
  Encoding start(std::span<const std::int64_t> tokens, std::span<const std::size_t> lengths,
                 const Stack& decoder) const;
  // `features` has a row of `frames` for each channel.
  Encoding start(const float* features, std::size_t channels, std::size_t frames,
                 ThreadPool&) const;
  // Does the work of at least so many tokens. Once that is all, it returns the sources. If it
  // throws, the encoding is spoilt.
  std::vector<EncodedSource> advance(Encoding&, std::size_t tokens, PassMemory&, ThreadPool&);

  void cross_attend(std::size_t layer, std::span<const Readers>, const FloatRows& queries,
                    const FloatRows& out, ThreadPool&);

  static constexpr std::size_t kChunkRows = 3 * kBlockKeys;

 private:
  Encoding with_room(std::span<const std::size_t> lengths) const;
  void run_chunk(Encoding&, PassMemory&, ThreadPool&);
  // Packs `layers` of keys and values, which lie side by side in each of the chunk's rows.
  void pack_chunk(Encoding&, const AttentionShape&, std::size_t layers, const FloatRows&,
                  ThreadPool&);

  Stack stack_;
  AttentionShape own_, cross_;
  std::vector<std::size_t> attention_blocks_;
  FlashAttention flash_;
  std::shared_ptr<std::atomic<std::size_t>> bytes_in_use_;
};

}  // namespace sbs
