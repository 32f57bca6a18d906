// What ends a sequence when a child is chosen, besides end tokens.
#pragma once

#include <unordered_map>

#include "constraints/trie.hpp"
#include "tree/history.hpp"

namespace sbs {

// Whether a child's tokens end with a stop sequence. The trie holds those backwards.
inline bool ends_with(const Trie& reversed, const History& history, Path parent,
                      std::uint32_t token) {
  for (Trie::Node node = Trie::kRoot;; --parent.length) {
    const std::uint32_t index = reversed.find(node, token);
    if (index == reversed.child_count(node)) return false;
    node = reversed.child(node, index);
    if (reversed.child_count(node) == 0) return true;
    if (parent.length == 0) return false;
    token = history[parent.end].token;
    parent.end = history[parent.end].parent;
  }
}

// What a stop function says of one step's children. It cannot be called from within a step, so the
// step guesses, and is worked out again if a guess was wrong.
class StopAnswers {
 public:
  struct Question {
    std::uint32_t input;   // its place in the group
    std::uint32_t parent;  // its place among the prefixes
    std::uint32_t token;
  };

  void clear() {
    answers_.clear();
    open_.clear();
    failures_ = 0;
  }

  // It guesses that a child goes on, unless one of the `guesses_left` that it stops can be spent.
  bool stops(const Question& question, std::size_t& guesses_left) {
    const auto [answer, is_new] = answers_.try_emplace(key_of(question), guesses_left > 0);
    if (is_new) {
      guesses_left -= answer->second;
      open_.push_back(question);
    }
    return answer->second;
  }

  // Guessing that a child stops brings up the next, so a beam gets past many in few tries.
  std::size_t stop_guesses_for(std::uint32_t k) const {
    return failures_ < 2 ? 0 : std::size_t{k} << std::min(2 * failures_ - 3, 32);
  }

  std::span<const Question> open() const { return open_; }

  // Takes an answer for each open question, and returns whether every guess was right.
  bool settle(const bool* answers) {
    bool were_right = true;
    for (const Question& question : open_) {
      were_right &= std::exchange(answers_[key_of(question)], *answers) == *answers;
      ++answers;
    }
    open_.clear();
    failures_ += !were_right;
    return were_right;
  }

 private:
  static std::uint64_t key_of(const Question& question) {
    return std::uint64_t{question.parent} << 32 | question.token;
  }

  std::unordered_map<std::uint64_t, bool> answers_;
  std::vector<Question> open_;
  int failures_ = 0;
};

}  // namespace sbs
