// The inputs of a batch, and their options.
#pragma once

#include <optional>

#include "search/group.hpp"

namespace sbs {

// One value for all inputs, or one for each. Its copies share them.
template <class T>
class PerInput {
 public:
  PerInput(T shared = {}) : shared_(std::move(shared)) {}
  explicit PerInput(std::vector<T> each)
      : each_(std::make_shared<std::vector<T>>(std::move(each))) {}

  bool is_shared() const { return !each_; }
  const T& operator[](std::size_t input) const { return each_ ? (*each_)[input] : shared_; }

 private:
  T shared_ = {};
  std::shared_ptr<const std::vector<T>> each_;
};

// docs/api.md says what they mean.
struct Options {
  std::size_t count = 1;
  PerInput<std::uint32_t> k = 1, max_length = 0, min_length = 0;
  PerInput<std::int32_t> start_token = -1;
  PerInput<std::uint64_t> seed = 0;
  PerInput<double> temperature = 1, top_p = 1, min_p = 0;
  PerInput<std::uint64_t> top_k = 0;
  PerInput<std::shared_ptr<const TrieView>> trie = {};
  PerInput<std::uint32_t> grammar_size = 0;
  bool conditioned = false;
  std::shared_ptr<const Penalties> penalties = {};
  std::vector<std::uint32_t> end_tokens = {};           // distinct and sorted
  std::shared_ptr<const TrieView> stop_sequences = {};  // backwards
  bool has_stop_function = false;
  std::optional<double> mask_below = {};
  bool record_tree = false;
  std::size_t threads = 1;
};

class Inputs {
 public:
  // Throws if a constraint does not fit the end tokens.
  explicit Inputs(const Options&);

  std::size_t size() const { return count_; }
  std::size_t threads() const { return threads_; }
  bool records_tree() const { return records_tree_; }
  Input operator[](std::size_t input) const;

  // The largest vocabulary of any grammar.
  std::uint32_t grammar_size() const { return grammar_size_; }

  // The most tokens that any sequence can have.
  std::uint32_t longest() const;

  // Throws unless rows of this size have room for every token of `eos` and `stop`.
  void check_endings_fit(std::size_t vocabulary) const;

  Inputs with_k(PerInput<std::uint32_t> k) const {
    Inputs changed = *this;
    changed.k_ = std::move(k);
    return changed;
  }

  Inputs with_seeds(PerInput<std::uint64_t> seeds) const {
    Inputs changed = *this;
    changed.seed_ = std::move(seeds);
    return changed;
  }

 private:
  std::size_t count_, threads_;
  bool records_tree_;
  PerInput<std::uint32_t> k_, max_length_;
  PerInput<std::int32_t> start_token_;
  PerInput<std::uint64_t> seed_;
  PerInput<Rules> rules_;
  std::uint32_t grammar_size_ = 0;
};

inline Input Inputs::operator[](std::size_t i) const {
  Input input{&rules_[i], k_[i], max_length_[i], start_token_[i], seed_[i]};
  if (const TrieView* trie = input.rules->trie.get()) {
    // An empty view takes a step, which finds its root a dead end.
    const std::size_t longest = std::max<std::size_t>(trie->depth(), 1);
    input.max_length = static_cast<std::uint32_t>(std::min<std::size_t>(input.max_length, longest));
  }
  return input;
}

}  // namespace sbs
