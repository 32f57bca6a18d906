#include "constraints/shaper.hpp"

namespace sbs {

bool Shaper::masks(const Prefix& parent, std::uint32_t token, ShapingScratch& scratch) const {
  const Values raw = logits_.row(parent.row);
  const double logit = token < raw.size ? raw[token] : -kInfinity;
  if (!(logit < kInfinity)) throw InvalidRow(parent.row, kNotFinite);
  if (logit >= rules_.masks.floor(raw.dtype)) return false;
  const Masks::Verdict verdict =
      rules_.masks.judge(allowed(parent, raw, scratch.allowed), scratch.tiles, workers_);
  if (verdict.fault) throw InvalidRow(parent.row, verdict.fault);
  return logit < verdict.floor;
}

std::span<const std::uint32_t> Shaper::end_indices(std::uint32_t state, Values allowed,
                                                   ShapingScratch& scratch) const {
  scratch.banned.clear();
  for (const std::uint32_t token : rules_.end_tokens.all()) {
    const std::uint32_t index = index_of(state, token);
    if (index < allowed.size) scratch.banned.push_back(index);
  }
  return scratch.banned;
}

void Shaper::check_trie_fits(const Prefixes& prefixes, std::size_t begin, std::size_t end) const {
  for (std::size_t place = begin; place < end; ++place) {
    const Prefix prefix = prefixes[place];
    if (!prefix.live() || logits_.is_done(prefix.row)) continue;
    const std::uint32_t count = trie_->children(prefix.state).size();
    if (count == 0) continue;
    // Rows of one size answer for the whole depth, so that the error does not depend on luck.
    const std::uint32_t highest = logits_.ragged ? follow(prefix.state, count - 1).token
                                                 : trie_->base().highest_token(prefix.length);
    const std::size_t size = logits_.row(prefix.row).size;
    if (highest < size) continue;
    throw InvalidRow(prefix.row, "have a vocabulary of " + std::to_string(size) +
                                     ", which does not fit the constraint's token " +
                                     std::to_string(highest));
  }
}

}  // namespace sbs
