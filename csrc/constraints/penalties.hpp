// Biases, and penalties on the tokens that a prefix and its prompt have used.
#pragma once

#include <memory>
#include <vector>

#include "simd/values.hpp"
#include "tree/history.hpp"

namespace sbs {

// docs/constraints.md says what they mean.
struct Penalties {
  double repetition = 1, presence = 0, frequency = 0;
  std::uint32_t no_repeat_ngram = 0;
  std::vector<std::uint32_t> biased_tokens = {};  // distinct and sorted
  std::vector<double> biases = {};
  std::vector<std::uint32_t> prompt_tokens = {};
  // Where each input's prompt starts, and the end; empty without prompts.
  std::vector<std::int64_t> prompt_starts = {};
  std::uint64_t id = new_id();  // unlike an address, it is never used again

  std::span<const std::uint32_t> prompt(std::size_t input) const;

  // Whether a log-probability can come out above 0.
  bool may_boost = presence < 0 || frequency < 0 ||
                   std::ranges::any_of(biases, [](double bias) { return bias > 0; });

  static std::uint64_t new_id();
};

// What the penalties do to one token's value.
struct TokenPenalty {
  std::uint32_t token;
  bool is_generated;
  double bias, factor, deduction;

  // It keeps NaN, makes NaN of a banned +inf, and has no branch on the sign.
  template <class Real>
  Real apply(Real value) const {
    value += static_cast<Real>(bias);
    const auto scale = static_cast<Real>(factor);
    return std::min<Real>(value, 0) * scale + std::max<Real>(value, 0) / scale -
           static_cast<Real>(deduction);
  }
};

// One thread's list of the penalties on a row. What the prompt and the biases give is kept for the
// input's next row.
class TokenPenalties {
 public:
  // Tokens beyond the row are left out.
  void list(const Penalties&, std::size_t input, const History&, Path, std::size_t row_size);

  std::span<const TokenPenalty> all() const { return all_; }
  const TokenPenalty* find(std::uint32_t token) const {
    const std::uint32_t place = places_[token];
    return place < all_.size() && all_[place].token == token ? &all_[place] : nullptr;
  }

 private:
  struct Key {
    std::uint64_t penalties = 0;
    std::size_t input = 0, row_size = 0;
    bool operator==(const Key&) const = default;
  };

  void start_input(const Penalties&, const Key&);
  void ban_ngrams(std::uint32_t size);
  TokenPenalty& entry_for(std::uint32_t token);

  Key key_;
  std::vector<TokenPenalty> all_;
  std::size_t standing_ = 0;            // how many are the input's own
  std::vector<TokenPenalty> undo_;      // those of them that the prefix has changed
  std::vector<std::uint32_t> places_;   // by token; right only for those that are listed
  std::vector<std::uint32_t> context_;  // the prompt, and then the prefix
};

}  // namespace sbs
