#include "batch/inputs.hpp"

#include <unordered_set>

namespace sbs {
namespace {

PerInput<Rules> make_rules(const Options& options) {
  const EndTokens end_tokens(options.end_tokens);
  const std::optional<Masks> masks =
      options.mask_below ? std::optional(Masks::below(*options.mask_below)) : std::nullopt;
  std::unordered_set<const Trie*> checked;
  bool is_shared = !options.penalties || options.penalties->prompt_starts.empty();
  const auto rules_of = [&](std::size_t i) {
    // Reading an option notes whether it differs by input, so none can be overlooked.
    const auto own = [&](const auto& option) -> const auto& {
      is_shared &= option.is_shared();
      return option[i];
    };
    const auto& trie = own(options.trie);
    if (trie && checked.insert(&trie->base()).second)
      trie->base().check_end_tokens(end_tokens.all());
    return Rules{make_softmax(own(options.temperature)),
                 masks ? *masks : Masks::usual(own(options.temperature)),
                 {own(options.top_k), own(options.top_p), own(options.min_p)},
                 end_tokens,
                 own(options.min_length),
                 trie,
                 own(options.grammar_size),
                 options.conditioned && (trie || own(options.grammar_size) > 0),
                 options.penalties,
                 i,
                 options.stop_sequences,
                 options.has_stop_function};
  };
  if (options.count == 0) return PerInput<Rules>(std::vector<Rules>());
  Rules first = rules_of(0);
  if (is_shared) return first;
  std::vector<Rules> each;
  each.reserve(options.count);
  each.push_back(std::move(first));
  for (std::size_t i = 1; i < options.count; ++i) each.push_back(rules_of(i));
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
