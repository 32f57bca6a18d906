#include "batch/adaptive_rounds.hpp"

namespace sbs {
namespace {

void check_prefix(std::span<const std::uint32_t> prefix, const Input& input, std::size_t number) {
  const auto refuse = [&](const std::string& fault) {
    throw std::invalid_argument("the prefix of input " + std::to_string(number) + " " + fault);
  };
  const TrieView* trie = input.rules->trie.get();
  Trie::Node node = Trie::kRoot;
  for (std::size_t i = 0; i < prefix.size(); ++i) {
    if (i > 0 && input.rules->end_tokens.contains(prefix[i - 1]))
      refuse("goes on after an end token");
    if (!trie) continue;
    const std::uint32_t index = trie->find(node, prefix[i]);
    if (index == trie->children(node).size()) refuse("starts no sequence of the constraint");
    node = trie->children(node)[index];
  }
  if (prefix.size() > input.max_length) refuse("is longer than max_length");
}

}  // namespace

std::shared_ptr<Search> AdaptiveRounds::start_round(const Inputs& inputs,
                                                    std::vector<Tokens> prefixes) {
  if (inputs.size() != size() || prefixes.size() != size())
    throw std::invalid_argument("one prefix and one set of options for each input");
  round_.reset();
  std::vector<std::uint32_t> k(size());
  std::vector<std::uint64_t> seeds(size());
  for (std::size_t i = 0; i < size(); ++i) {
    const Input input = inputs[i];
    check_prefix(prefixes[i], input, i);
    k[i] = trees_[i].is_exhausted(prefixes[i]) ? 0 : input.k;
    seeds[i] = rounds_[i] == 0 ? input.seed : Noise::spread(~input.seed, rounds_[i]);
  }
  std::ranges::move(prefixes, forced_.begin());
  const auto make_group = [trees = std::span(trees_),
                           forced = std::span(forced_)](const Group::Setting& setting) {
    return std::make_unique<AdaptiveGroup>(setting, trees, forced);
  };
  return round_ =
             std::make_shared<Search>(inputs.with_k(PerInput<std::uint32_t>(std::move(k)))
                                          .with_seeds(PerInput<std::uint64_t>(std::move(seeds))),
                                      make_group);
}

void AdaptiveRounds::absorb_round() {
  if (!round_) return;
  if (!round_->done()) throw std::logic_error("the round is not done");
  for (const auto& group : round_->groups()) static_cast<const AdaptiveGroup&>(*group).hand_over();
  for (std::size_t i = 0; i < size(); ++i) rounds_[i] += round_->inputs()[i].k > 0;
  round_.reset();
}

void AdaptiveRounds::reinforce(std::span<const std::int64_t> starts,
                               std::span<const std::int64_t> token_starts,
                               const std::int32_t* tokens, const double* advantages) {
  Buffer<double*> sums;  // by token
  sums.room_for(token_starts.back());
  for (std::size_t input = 0; input < size(); ++input) {
    AdaptiveTree& tree = trees_[input];
    for (std::int64_t sequence = starts[input]; sequence < starts[input + 1]; ++sequence) {
      NodeId id = AdaptiveTree::kRoot;
      for (std::int64_t i = token_starts[sequence]; i < token_starts[sequence + 1]; ++i) {
        if ((id = tree.child(id, tokens[i])) != kNoNode) sums[i] = &tree[id].advantage;
      }
      if (id != kNoNode && tree[id].is_leaf) continue;
      throw std::invalid_argument("this sampler has not drawn sequence " +
                                  std::to_string(sequence - starts[input]) + " of input " +
                                  std::to_string(input));
    }
  }
  for (std::int64_t sequence = starts.front(); sequence < starts.back(); ++sequence) {
    for (std::int64_t i = token_starts[sequence]; i < token_starts[sequence + 1]; ++i) {
      *sums[i] += advantages[sequence];
    }
  }
}

bool AdaptiveRounds::is_exhausted() const {
  return std::ranges::all_of(trees_, [](const AdaptiveTree& tree) { return tree.is_exhausted(); });
}

}  // namespace sbs
