// The members of a beam.
#pragma once

#include <cstring>

#include "simd/noise.hpp"
#include "tree/history.hpp"

namespace sbs {

// It takes four bytes because a store of one byte could alias anything, which slows every loop.
enum class Status : std::uint32_t { live, finished, cut_off, dead_end };

struct Leaf {
  double score;  // its Gumbel in stochastic search
  double log_prob;
  NodeId node;
  std::uint32_t length;
  Status status;

  Path path() const { return {node, length}; }
};

// What a search has found for one input, best first.
struct Outcome {
  const History* history;
  std::span<const Leaf> leaves;
  double threshold;  // the best Gumbel left out
};

struct Prefix {
  double score = 0;
  double log_prob = 0;
  Noise noise = {};
  NodeId node = kNoNode;
  std::uint32_t length = 0;
  std::uint32_t row = 0;    // a new child has its parent's until rows are placed
  std::uint32_t state = 0;  // of the constraint
  Status status = Status::live;

  static Prefix of(const Leaf& leaf) {
    return {leaf.score, leaf.log_prob, {}, leaf.node, leaf.length, 0, 0, leaf.status};
  }

  bool live() const { return status == Status::live; }
  Path path() const { return {node, length}; }
  Leaf leaf() const { return {score, log_prob, node, length, status}; }
};

struct PrefixColumns {
  double *score = nullptr, *log_prob = nullptr;
  Noise* noise = nullptr;
  NodeId* node = nullptr;
  std::uint32_t *length = nullptr, *row = nullptr, *state = nullptr;
  Status* status = nullptr;
};

// Prefixes as a column for each field, in one allocation.
class Prefixes : public PrefixColumns {
 public:
  std::uint32_t size() const { return static_cast<std::uint32_t>(size_); }
  bool is_live(std::size_t place) const { return status[place] == Status::live; }

  Prefix operator[](std::size_t place) const {
    Prefix prefix;
    for_columns([&](auto column, auto field) { prefix.*field = (this->*column)[place]; });
    return prefix;
  }

  void push_back(const Prefix& prefix) {
    resize(size_ + 1);
    set(size_ - 1, prefix);
  }

  void set(std::size_t place, const Prefix& prefix) {
    for_columns([&](auto column, auto field) { (this->*column)[place] = prefix.*field; });
  }

  void resize(std::size_t size) {
    if (size > capacity_) [[unlikely]]
      reserve(std::max<std::size_t>({size, 2 * capacity_, 16}));
    size_ = size;
  }

  [[gnu::noinline]] void reserve(std::size_t capacity) {
    if (capacity <= capacity_) return;
    auto memory = allocate<std::byte>(capacity * sizeof(Prefix));
    std::byte* free = memory.get();
    for_columns([&]<class T>(T* PrefixColumns::* column, auto) {
      if (size_ > 0) std::memcpy(free, this->*column, size_ * sizeof(T));
      this->*column = reinterpret_cast<T*>(std::exchange(free, free + capacity * sizeof(T)));
    });
    memory_ = std::move(memory);
    capacity_ = capacity;
  }

 private:
  // The widest come first, so that all are aligned.
  template <class Visit>
  [[gnu::always_inline]] static void for_columns(const Visit& visit) {
    visit(&Prefixes::score, &Prefix::score);
    visit(&Prefixes::log_prob, &Prefix::log_prob);
    visit(&Prefixes::noise, &Prefix::noise);
    visit(&Prefixes::node, &Prefix::node);
    visit(&Prefixes::length, &Prefix::length);
    visit(&Prefixes::row, &Prefix::row);
    visit(&Prefixes::state, &Prefix::state);
    visit(&Prefixes::status, &Prefix::status);
  }

  Memory<std::byte> memory_;
  std::size_t size_ = 0, capacity_ = 0;
};

}  // namespace sbs
