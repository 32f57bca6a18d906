#include "search/group.hpp"

namespace sbs {

Beam::Beam(const Rules& rules, const Input& input)
    : rules_(rules), input_(input), history_(1 + input.k * input.max_length) {
  if (rules.constraint && rules.constraint->depth() < input.max_length) {
    input_.max_length = static_cast<std::uint32_t>(rules.constraint->depth());
  }
  for (auto* beam : {&prefixes_, &next_}) beam->reserve(std::min<std::size_t>(input.k, 64));
  prefixes_.push_back({.last = input.start_token,
                       .status = input.max_length == 0 ? Status::cut_off : Status::live});
  if (rules.record_scores) scores_.push_back(0);
}

// An earlier try at this step may have failed midway.
void Beam::discard_next() {
  history_.truncate(committed_nodes_);
  if (rules_.record_scores) scores_.resize(committed_nodes_);
  next_.clear();
}

void Beam::cut_off() {
  discard_next();
  end_live_prefixes();
}

void Beam::expand(const Logits& logits, Team& team, Workspace& workspace) {
  discard_next();
  if (rules_.constraint) check_constraint_fits(logits);
  merge(logits, team, workspace);
}

void Beam::commit() noexcept {
  prefixes_.swap(next_);
  committed_nodes_ = history_.size();
}

void Beam::adopt(std::vector<Prefix> prefixes) {
  prefixes_ = std::move(prefixes);
  for (Prefix& prefix : prefixes_) {
    prefix.length = 1;
    record(prefix, prefix.log_prob, prefix.row);
  }
  committed_nodes_ = history_.size();
}

void Beam::check_constraint_fits(const Logits& logits) const {
  const Trie& trie = *rules_.constraint;
  for (const Prefix& prefix : prefixes_) {
    if (!prefix.live() || logits.is_done(prefix.row)) continue;
    // Rows of one size answer for the whole depth, so that the error does not depend on luck.
    const std::uint32_t highest =
        logits.ragged ? trie.token(trie.child(prefix.allowed, trie.child_count(prefix.allowed) - 1))
                      : trie.highest_token(prefix.length);
    const std::size_t size = logits.row(prefix.row).size;
    if (highest < size) continue;
    throw InvalidRow(prefix.row, "have a vocabulary of " + std::to_string(size) +
                                     ", which does not fit the constraint's token " +
                                     std::to_string(highest));
  }
}

}  // namespace sbs
