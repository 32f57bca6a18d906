#include "constraints/penalties.hpp"

#include <atomic>

namespace sbs {

std::uint64_t Penalties::new_id() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

std::span<const std::uint32_t> Penalties::prompt(std::size_t input) const {
  if (prompt_starts.empty()) return {};
  const std::int64_t start = prompt_starts[input];
  return std::span(prompt_tokens).subspan(start, prompt_starts[input + 1] - start);
}

inline TokenPenalty& TokenPenalties::entry_for(std::uint32_t token) {
  if (find(token)) {
    TokenPenalty& known = all_[places_[token]];
    if (places_[token] < standing_ && !known.is_generated) undo_.push_back(known);
    return known;
  }
  places_[token] = static_cast<std::uint32_t>(all_.size());
  return all_.emplace_back(TokenPenalty{token, false, 0, 1, 0});
}

void TokenPenalties::list(const Penalties& penalties, std::size_t input, const History& history,
                          Path path, std::size_t row_size) {
  const Key key{penalties.id, penalties.prompt_starts.empty() ? 0 : input, row_size};
  if (key != key_) start_input(penalties, key);
  all_.resize(standing_);
  for (; !undo_.empty(); undo_.pop_back()) all_[places_[undo_.back().token]] = undo_.back();

  const double repetition = penalties.repetition, presence = penalties.presence,
               frequency = penalties.frequency;
  const bool penalizes_use = repetition != 1 || presence != 0 || frequency != 0;
  if (!penalizes_use && penalties.no_repeat_ngram == 0) return;
  context_.resize(penalties.prompt(input).size() + path.length);
  for (auto newest = context_.rbegin(); path.length > 0; --path.length) {
    const std::uint32_t token = *newest++ = history[path.end].token;
    path.end = history[path.end].parent;
    if (!penalizes_use || token >= row_size) continue;
    TokenPenalty& each = entry_for(token);
    each.factor = repetition;
    each.deduction += frequency + (std::exchange(each.is_generated, true) ? 0 : presence);
  }
  ban_ngrams(penalties.no_repeat_ngram);
}

void TokenPenalties::start_input(const Penalties& penalties, const Key& key) {
  key_ = {};  // in case memory runs out
  all_.clear();
  undo_.clear();
  standing_ = 0;
  if (places_.size() < key.row_size) places_.resize(key.row_size);
  for (std::size_t i = 0; i < penalties.biases.size(); ++i) {
    const std::uint32_t token = penalties.biased_tokens[i];
    if (token < key.row_size) entry_for(token).bias = penalties.biases[i];
  }
  const std::span prompt = penalties.prompt(key.input);
  context_.assign(prompt.begin(), prompt.end());
  if (penalties.repetition != 1) {
    for (const std::uint32_t token : prompt) {
      if (token < key.row_size) entry_for(token).factor = penalties.repetition;
    }
  }
  standing_ = all_.size();
  key_ = key;
}

// Bans each token that has followed the context's last size - 1 tokens before.
void TokenPenalties::ban_ngrams(std::uint32_t size) {
  if (size == 0 || context_.size() < size) return;
  const auto end = context_.end(), suffix = end - (size - 1);
  for (auto next = context_.begin() + (size - 1); next < end; ++next) {
    if (size > 1) next = std::find(next - 1, end - 1, end[-1]) + 1;
    if (next == end) return;
    if (*next < key_.row_size && std::equal(suffix, end, next - (size - 1))) {
      entry_for(*next).deduction = kInfinity;
    }
  }
}

}  // namespace sbs
