// Takes rows through the parts of a stack. A row's bits depend on no other row.
#pragma once

#include "model/stack.hpp"

namespace sbs {

// The memory of a pass, which is kept for the next.
struct PassMemory {
  Buffer<float> hidden, projected, attended, branch, row_scales;
  Buffer<std::byte> staged;
  std::vector<Buffer<float>> spare_rows;  // one for each thread
};

// Rows that lie an odd number of cache lines apart, which spreads them over a cache.
FloatRows rows_in(Buffer<float>&, std::size_t count, std::size_t width);

class ForwardPass {
 public:
  // The pass changes the `hidden` rows as it goes.
  ForwardPass(const Stack&, const FloatRows& hidden, PassMemory&, ThreadPool&);

  void apply_first_norm() { normalize_in_place(stack_.first_norm); }
  void feed_forward(const Block&);

  // An attention block starts with its queries, and any keys and values after them. The caller
  // attends into `room_to_attend`, and ends the block with that.
  FloatRows project(const Block&, const AttentionShape&);
  FloatRows room_to_attend(const Block&);
  void add_attended(const Block&, const FloatRows& attended);

  // Only the `wanted` rows go on, in that order. The hidden rows must lie in the pass's memory.
  void keep_only(std::span<const std::int64_t> wanted, FloatRows& attended);

  // `out` has a row of the stack's outputs for each row that has gone on.
  void finish(const FloatRows& out) { apply_to_hidden(stack_.last_norm, stack_.output, out); }

 private:
  FloatRows start_block(const Block&);
  template <class MakeRow>
  void end_block(const Block&, const MakeRow&);
  void normalize_in_place(const Norm&);
  template <class Visit>
  void for_hidden_rows(const Visit&);

  // out = linear(x), or out += that. `make_row(r, spare)` returns row r of x, and may put it there.
  template <class MakeRow>
  void apply(const Linear&, const FloatRows& out, bool adds, const MakeRow& make_row);
  void apply_to_hidden(const Norm&, const Linear&, const FloatRows& out);

  const Stack& stack_;
  FloatRows hidden_;
  PassMemory& memory_;
  ThreadPool& threads_;
};

}  // namespace sbs
