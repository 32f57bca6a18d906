#include "batch/inputs.hpp"

#include <unordered_set>

namespace sbs {
namespace {

PerInput<Rules> make_rules(const Options& options) {
  const EndTokens end_tokens(options.end_tokens);
  const std::optional<Masks> masks =
      options.mask_below ? std::optional(Masks::below(*options.mask_below)) : std::nullopt;
  std::unordered_set<const Trie*> checked;
  const auto rules_of = [&](std::size_t i) {
    const auto& trie = options.trie[i];
    if (trie && checked.insert(&trie->base()).second)
      trie->base().check_end_tokens(end_tokens.all());
    return Rules{make_softmax(options.temperature[i]),
                 masks ? *masks : Masks::usual(options.temperature[i]),
                 {options.top_k[i], options.top_p[i], options.min_p[i]},
                 end_tokens,
                 options.min_length[i],
                 trie,
                 options.grammar_size[i],
                 options.conditioned && (trie || options.grammar_size[i] > 0),
                 options.penalties,
                 i,
                 options.stop_sequences,
                 options.has_stop_function};
  };
  const bool has_prompts = options.penalties && !options.penalties->prompt_starts.empty();
  if (options.temperature.is_shared() && options.top_k.is_shared() && options.top_p.is_shared() &&
      options.min_p.is_shared() && options.min_length.is_shared() && options.trie.is_shared() &&
      options.grammar_size.is_shared() && !has_prompts) {
    return rules_of(0);
  }
  std::vector<Rules> each;
  each.reserve(options.count);
  for (std::size_t i = 0; i < options.count; ++i) each.push_back(rules_of(i));
  return PerInput<Rules>(std::move(each));
}

}  // namespace

Inputs::Inputs(const Options& options)
    : count_(options.count),
      threads_(options.threads),
      records_tree_(options.record_tree),
      k_(options.k),
      max_length_(options.max_length),
      start_token_(options.start_token),
      seed_(options.seed),
      rules_(make_rules(options)) {
  for (std::size_t i = 0; i < (options.grammar_size.is_shared() ? 1 : count_); ++i) {
    grammar_size_ = std::max(grammar_size_, options.grammar_size[i]);
  }
}

void Inputs::check_endings_fit(std::size_t vocabulary) const {
  const auto require_room = [&](const char* option, std::uint32_t token) {
    if (token < vocabulary) return;
    throw std::invalid_argument(
        std::string(option) + " has token " + std::to_string(token) +
        ", which no sequence can end with: the logits have a vocabulary of " +
        std::to_string(vocabulary));
  };
  const Rules& rules = rules_[0];  // all inputs share these options
  for (const std::uint32_t token : rules.end_tokens.all()) require_room("eos", token);
  if (!rules.stop_sequences) return;
  for (std::size_t depth = 0; depth < rules.stop_sequences->depth(); ++depth) {
    require_room("stop", rules.stop_sequences->base().highest_token(depth));
  }
}

std::uint32_t Inputs::longest() const {
  std::uint32_t longest = 0;
  for (std::size_t i = 0; i < count_; ++i) longest = std::max(longest, (*this)[i].max_length);
  return longest;
}

}  // namespace sbs
