// The one place where a raw row becomes the row that is searched.
#pragma once

#include "constraints/logits.hpp"
#include "constraints/rules.hpp"
#include "tree/prefixes.hpp"

namespace sbs {

struct ShapedRow {
  Values raw;
  Values allowed;                         // under a constraint, its tokens' logits alone
  std::span<const std::uint32_t> banned;  // distinct indices of `allowed`
  double floor;                           // the lowest logit that is not a mask

  // A ban must not hide NaN or +inf.
  bool bans_only_numbers() const {
    for (const std::uint32_t index : banned) {
      if (!(allowed[index] < kInfinity)) return false;
    }
    return true;
  }
};

// Where an index of a shaped row leads.
struct Edge {
  std::uint32_t token;
  std::uint32_t state;  // of the constraint
  bool ends;
};

// One thread's working memory for shaping.
struct ShapingScratch {
  std::vector<std::uint32_t> banned;
  Buffer<double> allowed;
  Tiles tiles;
};

class Shaper {
 public:
  // The logits that a search reads, by which masks are told from scores.
  enum class Reads { allowed, raw };

  Shaper(const Rules& rules, const Logits& logits, Workers& workers)
      : rules_(rules), trie_(rules.constraint.get()), logits_(logits), workers_(workers) {}

  // Whether every row at this depth is searched as it is.
  bool leaves_rows_raw(std::uint32_t depth) const { return !trie_ && depth >= rules_.min_length; }

  // Whether no edge ends, and none is banned.
  bool lets_all_go_on() const {
    return !trie_ && rules_.end_tokens.all().empty() && !rules_.has_stops();
  }

  // The parent's row, whose floor holds unless its masks need judging. It may lie in `memory`.
  ShapedRow row_of(const Prefix& parent, Buffer<double>& memory, ShapingScratch& scratch) const {
    const Values raw = logits_.row(parent.row);
    ShapedRow row{raw, allowed(parent, raw, memory), {}, rules_.masks.floor(raw.dtype)};
    if (parent.length < rules_.min_length)
      row.banned = end_indices(parent.state, row.allowed, scratch);
    return row;
  }

  // Gives the parent's row to `scan`, which returns the highest logit that it read, or NaN if one
  // is invalid. It is called again in the rare case that the floor was too high. Returns what is
  // wrong with the row, if anything.
  template <class Scan>
  const char* shape(const Prefix& parent, Reads reads, Buffer<double>& memory,
                    ShapingScratch& scratch, const Scan& scan) const {
    const ShapedRow row = row_of(parent, memory, scratch);
    const double max = scan(row);
    if (std::isnan(max) || !row.bans_only_numbers()) return kNotFinite;
    if (!rules_.masks.needs_judging(max, row.raw.dtype)) [[likely]]
      return nullptr;
    return judge(row, reads, scratch, scan);
  }

  Edge follow(std::uint32_t state, std::uint32_t index) const {
    if (!trie_) return {index, 0, rules_.end_tokens.contains(index)};
    const Trie::Node node = trie_->children(state)[index];
    return {trie_->base().token(node), node, trie_->base().child_count(node) == 0};
  }

  // Whether the edge is among the banned indices of a row at this depth.
  bool bans(std::uint32_t depth, const Edge& edge) const {
    return depth < rules_.min_length && rules_.end_tokens.contains(edge.token);
  }

  // A token's index in the allowed logits; past their end if it is not there.
  std::uint32_t index_of(std::uint32_t state, std::uint32_t token) const {
    return trie_ ? trie_->find(state, token) : token;
  }

  // Whether one token of the parent's row is a mask. It seldom has to read the others.
  bool masks(const Prefix& parent, std::uint32_t token, ShapingScratch&) const;

  // Throws unless the rows of these prefixes have room for the constraint's tokens.
  void check_vocabulary(const Prefixes& prefixes, std::size_t begin, std::size_t end) const {
    if (trie_) check_trie_fits(prefixes, begin, end);
  }

 private:
  Values allowed(const Prefix& parent, Values raw, Buffer<double>& memory) const {
    return trie_ ? trie_->gather(parent.state, raw, memory) : raw;
  }

  std::span<const std::uint32_t> end_indices(std::uint32_t state, Values allowed,
                                             ShapingScratch&) const;
  void check_trie_fits(const Prefixes&, std::size_t begin, std::size_t end) const;

  template <class Scan>
  [[gnu::cold, gnu::noinline]] const char* judge(ShapedRow row, Reads reads,
                                                 ShapingScratch& scratch, Scan scan) const {
    const Values read = reads == Reads::raw ? row.raw : row.allowed;
    const Masks::Verdict verdict = rules_.masks.judge(read, scratch.tiles, workers_);
    if (std::exchange(row.floor, verdict.floor) > verdict.floor) scan(row);
    return verdict.fault;
  }

  const Rules& rules_;
  const TrieView* const trie_;
  const Logits& logits_;
  Workers& workers_;
};

}  // namespace sbs
