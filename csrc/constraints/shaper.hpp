// The one place where a raw row becomes the row that is searched.
#pragma once

#include "constraints/logits.hpp"
#include "constraints/rules.hpp"
#include "rows/shaped_row.hpp"
#include "tree/adaptive_tree.hpp"
#include "tree/prefixes.hpp"

namespace sbs {

// Where an index of a shaped row leads.
struct Edge {
  std::uint32_t token;
  std::uint32_t state;  // of the trie
  bool ends;
};

// What a kind of search wants done to a row.
struct ShapeFlags {
  bool reads_all;  // or only what the constraint allows; masks are classified by what is read
  bool penalizes;
  bool bans_ends;  // before min_length
};

// What an adaptive sampler's earlier rounds, and this one's prefix, do to an input's rows.
struct Steering {
  const AdaptiveTree* tree = nullptr;  // null if they do nothing at this depth
  const NodeId* places = nullptr;      // in that tree, by node of the history
  std::span<const std::uint32_t> forced = {};
};

// One thread's working memory for shaping.
struct ShapingScratch {
  Buffer<double> values;
  TokenPenalties token_penalties;
  std::vector<TokenPenalty> biases;  // by index, not by token
  Tiles tiles;
};

class Shaper {
 public:
  Shaper(const Rules& rules, const Logits& logits, const History& history, Workers& workers,
         const Steering* steering = nullptr)
      : rules_(rules),
        trie_(rules.trie.get()),
        logits_(logits),
        history_(history),
        workers_(workers),
        steering_(steering && steering->tree ? steering : nullptr) {}

  const Rules& rules() const { return rules_; }
  ShapeFlags for_sampling() const { return {rules_.conditioned, true, true}; }

  // Whether a sampler reads every row at this depth as it is.
  bool leaves_rows_raw(std::uint32_t depth) const {
    return !rules_.shapes_rows() && depth >= rules_.min_length && !steering_;
  }

  // Whether no edge ends, and none is banned.
  bool lets_all_go_on() const {
    return !trie_ && rules_.end_tokens.all().empty() && !rules_.has_stops();
  }

  // Fills in the parent's row under the usual floor. Returns false if that is sure not to do, as
  // for a bad row; else it does unless the row's maximum `needs_classifying`.
  bool fill(const Prefix& parent, ShapeFlags flags, ShapedRow& row, ShapingScratch& scratch) const {
    const Values raw = logits_.row(parent.row);
    row.reset(raw, rules_.masks.floor(raw.dtype));
    return leaves_rows_raw(parent.length) || apply_rules(parent, flags, rules_.masks, row, scratch);
  }

  // Fills it in and calls `scan`, which returns the highest logit that it read, or NaN if one is
  // invalid. Both are done again in the rare case that the floor was too high. Returns what is
  // wrong with the row, if anything.
  template <class Scan>
  const char* shape(const Prefix& parent, ShapeFlags flags, ShapedRow& row, ShapingScratch& scratch,
                    const Scan& scan) const {
    const bool is_filled = fill(parent, flags, row, scratch);
    if (is_filled) [[likely]] {
      const double max = scan();
      if (std::isnan(max)) return kNotFinite;
      if (!rules_.masks.needs_classifying(max, logits_.row(parent.row).dtype)) [[likely]]
        return nullptr;
    }
    const Masks::Classification classification = classify_masks(parent, flags.reads_all, scratch);
    if (classification.fault || (is_filled && classification.floor == row.floor))
      return classification.fault;
    refill(parent, flags, classification.floor, row, scratch);
    return std::isnan(scan()) ? kNotFinite : nullptr;
  }

  // Keeps of a whole row the values of the trie's tokens alone, as if only those had been read.
  void narrow(const Prefix& parent, ShapedRow&, ShapingScratch&) const;

  // The penalties on the parent's children, by token. They last until the next call.
  const TokenPenalties& token_penalties(const Prefix& parent, ShapingScratch& scratch) const {
    scratch.token_penalties.list(*rules_.penalties, rules_.input, history_, parent.path(),
                                 logits_.row(parent.row).size);
    return scratch.token_penalties;
  }

  Edge follow(std::uint32_t state, std::uint32_t index) const {
    if (!trie_) return {index, 0, rules_.end_tokens.contains(index)};
    if (index == kForbidden) [[unlikely]]
      return {index, 0, false};
    if (rules_.conditioned) index = trie_->find(state, index);
    const Trie::Node node = trie_->children(state)[index];
    return {trie_->base().token(node), node, trie_->base().child_count(node) == 0};
  }

  // Whether the edge is among the banned indices of a row at this depth.
  bool bans(std::uint32_t depth, const Edge& edge) const {
    return depth < rules_.min_length && rules_.end_tokens.contains(edge.token);
  }

  // A token's index in the shaped row; past its end if it is not there.
  std::uint32_t index_of(std::uint32_t state, std::uint32_t token) const {
    return rules_.gathers() ? trie_->find(state, token) : token;
  }

  // Whether one token of the parent's row is a mask, or forbidden. It seldom reads the others.
  bool masks(const Prefix& parent, std::uint32_t token, ShapingScratch&) const;

  // Call it before a step. Throws unless the rows of these prefixes have room for the tokens that
  // the rules name.
  void prepare(const Prefixes& prefixes, std::size_t begin, std::size_t end) const {
    if (!rules_.shapes_rows()) return;
    check_tokens_fit(prefixes, begin, end);
    // Together, the cache misses of a large trie overlap.
    for (std::size_t place = begin; trie_ && place < std::min(end, begin + 4096); ++place) {
      if (prefixes.is_live(place)) trie_->base().prefetch_children(prefixes.state[place]);
    }
  }

 private:
  bool apply_rules(const Prefix&, ShapeFlags, const Masks&, ShapedRow&, ShapingScratch&) const;
  bool allows(const Prefix&, std::uint32_t token) const;
  void constrain(const Prefix&, ShapedRow&) const;
  bool ban_ends(const Prefix&, ShapedRow&) const;
  bool penalize(const Prefix&, const Masks&, ShapedRow&, ShapingScratch&, bool is_gathered) const;
  bool steer(const Prefix&, const Masks&, ShapedRow&, ShapingScratch&) const;
  void force(const Prefix&, ShapedRow&) const;
  Masks::Classification classify_masks(const Prefix&, bool reads_all, ShapingScratch&) const;
  void refill(const Prefix&, ShapeFlags, double floor, ShapedRow&, ShapingScratch&) const;
  void check_tokens_fit(const Prefixes&, std::size_t begin, std::size_t end) const;

  const Rules& rules_;
  const TrieView* const trie_;
  const Logits& logits_;
  const History& history_;
  Workers& workers_;
  const Steering* const steering_;
};

}  // namespace sbs
