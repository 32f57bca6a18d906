#include "constraints/shaper.hpp"

namespace sbs {
namespace {

// Edits the values in the precision that the row is computed in, as a callback would.
// `penalty_of(i, index)` gives the i-th penalty and its index, or null. Returns false if the usual
// floor cannot tell the edited scores from the masks.
template <class PenaltyOf>
bool edit(ShapedRow& row, const Masks& masks, std::size_t count, const PenaltyOf& penalty_of) {
  const Values values = row.values;
  const double floor = row.floor, clear = masks.lowest_sure_score(values.dtype);
  bool is_clear = true;
  row.edits.assign(values.size, count, [&](std::size_t i, std::uint32_t& index, double& value) {
    const TokenPenalty* penalty = penalty_of(i, index);
    if (!penalty) return false;
    const double raw = values[index];
    value = values.dtype == DType::float64 ? penalty->apply(raw)
                                           : penalty->apply(static_cast<float>(raw));
    if (raw >= clear && value >= floor) [[likely]]
      return true;
    const bool is_settled = masks.is_settled(raw, values.dtype);
    if (is_settled && raw < floor) return false;
    is_clear &= is_settled && !(value < floor && value > -kInfinity);
    return true;
  });
  return is_clear;
}

// Makes the values doubles less their maximum, with -inf for the masks. Returns false if those
// would need classifying first.
[[gnu::cold]] bool centre(ShapedRow& row, const Masks& masks, Buffer<double>& spare) {
  if (!row.is_raw()) row.flatten(spare);
  const Values values = row.values;
  double *centred = spare.room_for(values.size), max = -kInfinity;
  for (std::size_t i = 0; i < values.size; ++i) max = std::max(max, values[i]);
  if (masks.needs_classifying(max, values.dtype)) return false;
  for (std::size_t i = 0; i < values.size; ++i) {
    centred[i] = values[i] < row.floor ? -kInfinity : values[i] - max;
  }
  row.values = {centred, values.size, DType::float64};
  row.floor = Masks().floor(DType::float64);
  std::swap(row.memory, spare);
  return true;
}

void require_room(std::size_t row, std::size_t size, std::uint32_t token, const char* whose) {
  if (token < size) return;
  throw InvalidRow(row, "have a vocabulary of " + std::to_string(size) + ", which does not fit " +
                            whose + " token " + std::to_string(token));
}

}  // namespace

bool Shaper::apply_rules(const Prefix& parent, ShapeFlags flags, const Masks& masks, ShapedRow& row,
                         ShapingScratch& scratch) const {
  const bool penalizes = flags.penalizes && rules_.penalties;
  const bool gathers = trie_ && !flags.reads_all;
  if (gathers) {
    if (row.values.data == row.memory.data()) std::swap(row.memory, scratch.values);
    row.values = trie_->gather(parent.state, row.values, row.memory);
  } else {
    constrain(parent, row);
  }
  if (flags.bans_ends && parent.length < rules_.min_length && !ban_ends(parent, row)) return false;
  if (penalizes && !penalize(parent, masks, row, scratch, gathers)) return false;
  if (!steering_) return true;
  if (parent.length >= steering_->forced.size()) return steer(parent, masks, row, scratch);
  force(parent, row);
  return true;
}

// Where an index is a token, marks those that are not allowed.
void Shaper::constrain(const Prefix& parent, ShapedRow& row) const {
  ExcludedBits& marks = rules_.conditioned ? row.forbidden : row.excluded;
  if (rules_.grammar_size > 0) {
    marks.assign_all_but(logits_.bitmask(parent.row), rules_.grammar_size, row.values.size);
  } else if (rules_.conditioned) {
    marks.assign_none(row.values.size);
    const TrieView::Children children = trie_->children(parent.state);
    for (std::uint32_t i = 0; i < children.size(); ++i) {
      marks.add(trie_->base().token(children[i]), row.values.size);
    }
    marks.invert();
  }
}

// A ban must not hide NaN or +inf, so it returns false for those.
bool Shaper::ban_ends(const Prefix& parent, ShapedRow& row) const {
  for (const std::uint32_t token : rules_.end_tokens.all()) {
    const std::uint32_t index = index_of(parent.state, token);
    if (index >= row.values.size || row.excluded.has(index)) continue;
    if (!(row.values[index] < kInfinity)) return false;
    row.excluded.add(index, row.values.size);
  }
  return true;
}

bool Shaper::penalize(const Prefix& parent, const Masks& masks, ShapedRow& row,
                      ShapingScratch& scratch, bool is_gathered) const {
  const TokenPenalties& listed = token_penalties(parent, scratch);
  if (!is_gathered) {
    return edit(row, masks, listed.all().size(),
                [all = listed.all()](std::size_t i, std::uint32_t& index) {
                  index = all[i].token;
                  return &all[i];
                });
  }
  const TrieView::Children children = trie_->children(parent.state);
  return edit(row, masks, children.size(), [&](std::size_t i, std::uint32_t& index) {
    return listed.find(trie_->base().token(children[index = static_cast<std::uint32_t>(i)]));
  });
}

bool Shaper::steer(const Prefix& parent, const Masks& masks, ShapedRow& row,
                   ShapingScratch& scratch) const {
  // A bias joins a logit before the temperature, so it must not be lost in the logit's rounding.
  const double temperature = rules_.softmax.temperature;
  const double most = temperature * (row.values.dtype == DType::float64 ? 1e6 : 256);
  bool fits = temperature > 1e-6 && temperature < 1e6;
  std::vector<TokenPenalty>& biases = scratch.biases;
  biases.clear();
  steering_->tree->for_children(steering_->places[parent.node], [&](const auto& child) {
    const std::uint32_t index = index_of(parent.state, child.token);
    const double nats = child.log_share + child.advantage;
    if (index >= row.values.size || nats == 0) return;
    if (nats == -kInfinity) return biases.push_back({index, false, nats, 1, 0});
    fits &= std::abs(nats) < 1e30 && !(row[index] >= row.floor && std::abs(row[index]) > most);
    biases.push_back({index, false, std::clamp(nats * temperature, -1e307, 1e307), 1, 0});
  });
  if (biases.empty()) return true;
  if (!fits && !centre(row, masks, scratch.values)) return false;
  if (!row.edits.empty()) row.flatten(scratch.values);
  return edit(row, fits ? masks : Masks(), biases.size(), [&](std::size_t i, std::uint32_t& index) {
    index = biases[i].token;
    return &biases[i];
  });
}

// Leaves the row one child, whatever the model thinks of it.
void Shaper::force(const Prefix& parent, ShapedRow& row) const {
  const std::uint32_t token = steering_->forced[parent.length],
                      forced = index_of(parent.state, token);
  require_room(parent.row, logits_.row(parent.row).size, token, "the prefix's");
  if (!allows(parent, token)) {
    throw std::invalid_argument("the grammar forbids token " + std::to_string(token) +
                                " of a prefix, at depth " + std::to_string(parent.length));
  }
  row.floor = Masks().floor(row.values.dtype);
  row.excluded.assign_none(row.values.size);
  row.excluded.add(forced, row.values.size);
  row.excluded.invert();
  row.edits.assign(row.values.size, 1, [&](std::size_t, std::uint32_t& index, double& value) {
    index = forced;
    value = 0;
    return true;
  });
}

void Shaper::narrow(const Prefix& parent, ShapedRow& row, ShapingScratch& scratch) const {
  if (!row.edits.empty()) row.flatten(scratch.values);
  row.reset(trie_->gather(parent.state, row.values, scratch.values), row.floor);
  std::swap(row.memory, scratch.values);
}

Masks::Classification Shaper::classify_masks(const Prefix& parent, bool reads_all,
                                             ShapingScratch& scratch) const {
  Values read = logits_.row(parent.row);
  const DType dtype = read.dtype;
  if (!reads_all && trie_) read = trie_->gather(parent.state, read, scratch.values);
  if (!reads_all && rules_.grammar_size > 0) {
    double* allowed = scratch.values.room_for(read.size);
    std::size_t count = 0;
    for (std::uint32_t token = 0; token < std::min(read.size, rules_.grammar_size); ++token) {
      allowed[count] = read[token];
      count += logits_.allows(parent.row, token);
    }
    read = {allowed, count, DType::float64};
  }
  return rules_.masks.classify(read, dtype, scratch.tiles, workers_);
}

// An edit can take a score below any floor, so under edits the masks become -inf in a copy.
void Shaper::refill(const Prefix& parent, ShapeFlags flags, double floor, ShapedRow& row,
                    ShapingScratch& scratch) const {
  const Masks only_infinity;
  row.reset(logits_.row(parent.row), floor);
  if ((flags.penalizes && rules_.penalties) || steering_) {
    row.flatten(scratch.values);
    for (std::size_t i = 0; i < row.values.size; ++i) {
      if (row.values[i] < floor) mask_value(row.memory.data(), row.values.dtype, i);
    }
    row.floor = only_infinity.floor(row.values.dtype);
  }
  apply_rules(parent, flags, only_infinity, row, scratch);
}

bool Shaper::allows(const Prefix& parent, std::uint32_t token) const {
  if (trie_) return trie_->find(parent.state, token) < trie_->children(parent.state).size();
  return rules_.grammar_size == 0 ||
         (token < rules_.grammar_size && logits_.allows(parent.row, token));
}

bool Shaper::masks(const Prefix& parent, std::uint32_t token, ShapingScratch& scratch) const {
  if (!allows(parent, token)) return true;
  const Values raw = logits_.row(parent.row);
  const double logit = token < raw.size ? raw[token] : -kInfinity;
  if (!(logit < kInfinity)) throw InvalidRow(parent.row, kNotFinite);
  if (logit >= rules_.masks.floor(raw.dtype)) return false;
  const Masks::Classification classification = classify_masks(parent, rules_.conditioned, scratch);
  if (classification.fault) throw InvalidRow(parent.row, classification.fault);
  return logit < classification.floor;
}

void Shaper::check_tokens_fit(const Prefixes& prefixes, std::size_t begin, std::size_t end) const {
  for (std::size_t place = begin; place < end; ++place) {
    const std::uint32_t row = prefixes.row[place], state = prefixes.state[place];
    if (!prefixes.is_live(place) || logits_.is_done(row)) continue;
    const std::uint32_t size = logits_.row(row).size;
    if (const std::uint32_t count = trie_ ? trie_->children(state).size() : 0; count > 0) {
      // Rows of one size answer for the whole depth, so that the error does not depend on luck.
      const Trie& base = trie_->base();
      require_room(row, size,
                   logits_.ragged ? base.token(trie_->children(state)[count - 1])
                                  : base.highest_token(prefixes.length[place]),
                   "the constraint's");
    }
    for (std::uint32_t token = size; token < rules_.grammar_size; ++token) {
      if (logits_.allows(row, token)) require_room(row, size, token, "the constraint's");
    }
    if (rules_.penalties && !rules_.penalties->biased_tokens.empty() && !logits_.ragged) {
      require_room(row, size, rules_.penalties->biased_tokens.back(), "the bias's");
    }
    // The other rows would say the same.
    if (!logits_.ragged && rules_.grammar_size <= size) return;
  }
}

}  // namespace sbs
