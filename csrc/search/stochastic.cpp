#include "search/stochastic.hpp"

#include "search/merge.hpp"

namespace sbs {

class StochasticBeam::Step : Merge<Step, SampledRow> {
 public:
  Step(StochasticBeam& beam, const Logits& logits, Team& team, Workspace& workspace)
      : Merge(beam.prefixes_, logits, team, workspace, workspace.sampled,
              beam.nanoseconds_per_row(logits)),
        beam_(beam),
        threshold_(beam.threshold_),
        // Every parent passes its Gumbel to a child, so nothing below a full beam can get in.
        bar_(parents_.size() == beam.input_.k && beam.options_.keep_dead_ends
                 ? parents_.back().score
                 : -kInfinity) {}

  // Fills the next beam, and returns the new threshold.
  [[gnu::flatten]] double run() {
    Merge::run();
    return std::max(threshold_, best_left());
  }

 private:
  friend Merge;
  using Offer = sbs::Offer<SampledRow>;

  std::size_t wanted() const { return beam_.input_.k - beam_.next_.size(); }

  static double bound(const Prefix& parent) { return parent.score; }

  bool wins_tie(const Offer& a, const Offer& b) const {
    if (a.parent == b.parent) return a.draw < b.draw;
    return beam_.history_.drawn_before(parents_[a.parent].node, parents_[b.parent].node);
  }

  // A parent's turn has come. A leaf stays in the beam; a prefix gives way to its best child.
  void visit(std::uint32_t place) {
    const Prefix& parent = parents_[place];
    if (!parent.live()) return beam_.next_.push_back(parent);
    if (logits_.is_done(parent.row)) return keep_as_leaf(parent, Status::finished, parent.score);
    if (parent.drawn != kNoNode) return offer_again(place);
    keep_first(place, visited_row(place), parent.score);
  }

  void take(const Offer& offer) {
    if (offer.row) {
      draw(*offer.row, workspace_);
      keep_newest(offer.parent, *offer.row);
    } else if (offer.drawn != kNoNode) {
      take_again(offer);
    } else {
      keep_first(offer.parent, read_now(offer.parent), offer.score);
    }
  }

  void keep_first(std::uint32_t place, SampledRow& row, double gumbel) {
    if (!row.dead_end) return keep_newest(place, row);
    release(row);
    if (!beam_.options_.keep_dead_ends) return;
    const Prefix& parent = parents_[place];
    keep_as_leaf(parent, Status::dead_end, gumbel);
    if (parent.drawn != kNoNode)
      narrow(beam_.next_.back(), beam_.earlier_->next_share(parent.drawn));
  }

  // Keeps the child just drawn, and lets its next sibling compete.
  void keep_newest(std::uint32_t place, SampledRow& row) {
    keep(parents_[place], row.newest);
    const ChildStream& rest = row.children;
    if (beam_.earlier_) beam_.traces_.push_back({rest.gumbel(), rest.row.remaining_share()});
    if (!compete({rest.gumbel(), place, rest.draws(), &row})) release(row);
  }

  Prefix& keep(const Prefix& parent, const SampledRow::Child& drawn) {
    Prefix& child = beam_.next_.emplace_back(beam_.child_of(parent, drawn.index, drawn.log_prob));
    child.score = drawn.gumbel;
    child.noise = parent.noise.of_child(static_cast<std::uint32_t>(child.last));
    beam_.record(child, drawn.log_prob, drawn.draw);
    return child;
  }

  void keep_as_leaf(Prefix prefix, Status status, double gumbel) {
    prefix.status = status;
    prefix.score = gumbel;
    beam_.next_.push_back(prefix);
  }

  // Offers a child, unless it is sure to be left out.
  bool compete(const Offer& child) {
    if (child.score < bar_ || child.score == -kInfinity) {
      threshold_ = std::max(threshold_, child.score);
      return false;
    }
    offer(child);
    return true;
  }

  // Reading rows

  bool reads_row(const Prefix& parent) const {
    return parent.live() && !logits_.is_done(parent.row) && parent.drawn == kNoNode;
  }

  void read(const Prefix& parent, SampledRow& row, Workspace& own) const {
    const Rules& rules = beam_.rules_;
    const Values logits = beam_.allowed_logits(parent, logits_, row.allowed_logits);
    own.indices.clear();
    if (parent.length < rules.min_length) {
      for (const std::uint32_t token : rules.end_tokens) {
        const std::uint32_t index = beam_.index_of(parent, token);
        if (index < logits.size) own.indices.push_back(index);
      }
    }
    ChildStream& children = row.children;
    row.fault = open(row, logits, rules.masks.floor(logits.dtype), own) ? nullptr : kNotFinite;
    if (row.fault) return;
    if (rules.masks.needs_judging(children.row.max(), logits.dtype)) judge(row, logits, own);
    children.start(parent.log_prob, parent.noise, parent.score);
    if (parent.drawn != kNoNode) skip_earlier_children(parent, logits, children, own);
    row.dead_end = children.row.empty();
    if (!row.dead_end) draw(row, own);
  }

  bool open(SampledRow& row, Values logits, double floor, Workspace& own) const {
    return row.children.row.open(logits, beam_.rules_.softmax, floor, beam_.options_.truncation,
                                 own.indices, own.sampling, team_.workers);
  }

  [[gnu::cold, gnu::noinline]] void judge(SampledRow& row, Values logits, Workspace& own) const {
    const Masks& masks = beam_.rules_.masks;
    const Masks::Verdict verdict = masks.judge(logits, own.tiles, team_.workers);
    row.fault = verdict.fault;
    if (verdict.floor < masks.floor(logits.dtype)) open(row, logits, verdict.floor, own);
  }

  void draw(SampledRow& row, Workspace& own) const {
    ChildStream& children = row.children;
    const std::uint32_t index = children.draw(own.sampling);
    row.newest = {children.gumbel(), children.row.log_prob(index), index, children.draws()};
    // A later round needs the next Gumbel however low it is.
    children.advance(index, beam_.earlier_ ? -kInfinity : threshold_, own.sampling);
  }

  // Resuming after earlier draws. A prefix that they passed through competes on the best Gumbel
  // left beneath it, and so does each of its children.

  [[gnu::noinline]] void offer_again(std::uint32_t place) {
    const DrawnTree& earlier = *beam_.earlier_;
    const NodeId parent = parents_[place].drawn;
    offer_group(place, earlier.first_child(parent));
    compete({earlier.next_gumbel(parent), place, earlier.child_count(parent)});
  }

  // No member of a group was drawn before its head, so ties still go to the earlier draw.
  void offer_group(std::uint32_t place, NodeId head) {
    if (head == kNoNode) return;
    const DrawnTree& earlier = *beam_.earlier_;
    compete(
        {earlier.best_in_group(head), place, earlier.history()[head].draw, nullptr, head, true});
  }

  [[gnu::noinline]] void take_again(const Offer& offer) {
    const DrawnTree& earlier = *beam_.earlier_;
    if (offer.is_group) {
      for (const NodeId head : earlier.subgroups(offer.drawn)) offer_group(offer.parent, head);
    }
    const double gumbel = earlier.best_left(offer.drawn);
    if (gumbel == offer.score) return keep_again(offer);
    compete({gumbel, offer.parent, offer.draw, nullptr, offer.drawn});
  }

  void keep_again(const Offer& offer) {
    const Prefix& parent = parents_[offer.parent];
    const Node& node = beam_.earlier_->history()[offer.drawn];
    const bool is_masked = is_masked_now(parent, node.token);
    const std::uint32_t index = beam_.index_of(parent, node.token);
    Prefix& child = keep(parent, {offer.score, node.token_log_prob, index, node.draw});
    child.drawn = offer.drawn;
    beam_.traces_.push_back({.drawn = offer.drawn, .is_masked = is_masked});
    if (!is_masked) return;
    child.status = Status::dead_end;
    narrow(child, beam_.earlier_->share_left(offer.drawn));
  }

  bool is_masked_now(const Prefix& parent, std::uint32_t token) const {
    const Masks& masks = beam_.rules_.masks;
    const Values row = logits_.row(parent.row);
    const double logit = token < row.size ? row[token] : -kInfinity;
    if (!(logit < kInfinity)) throw InvalidRow(parent.row, kNotFinite);
    if (logit >= masks.floor(row.dtype)) return false;
    const Values allowed = beam_.allowed_logits(parent, logits_, workspace_.sampling.row_copy);
    const Masks::Verdict verdict = masks.judge(allowed, workspace_.tiles, team_.workers);
    if (verdict.fault) throw InvalidRow(parent.row, verdict.fault);
    return logit < verdict.floor;
  }

  // A dead end that appears on replay stands only for the share of its prefix that was left.
  static void narrow(Prefix& dead_end, double share) {
    dead_end.log_prob += std::log(std::max(share, std::numeric_limits<double>::min()));
  }

  // Removing them by token keeps draws distinct even if the logits differ on replay.
  [[gnu::noinline]] void skip_earlier_children(const Prefix& parent, Values logits,
                                               ChildStream& children, Workspace& own) const {
    const DrawnTree& earlier = *beam_.earlier_;
    const auto index_of = [&](std::uint32_t token) { return beam_.index_of(parent, token); };
    children.row.remove_all(
        earlier.children_in_row(parent.drawn, logits.size, index_of, own.earlier_children),
        own.sampling);
    children.start(parent.log_prob, parent.noise, earlier.next_gumbel(parent.drawn),
                   earlier.child_count(parent.drawn));
  }

  StochasticBeam& beam_;
  double threshold_;
  const double bar_;
};

StochasticBeam::StochasticBeam(const Rules& rules, const Input& input, const Options& options,
                               std::uint64_t seed, const DrawnTree* earlier)
    : Beam(rules, input), options_(options), earlier_(earlier) {
  Prefix& root = prefixes_.front();
  root.noise = Noise::of_root(seed);
  // Fixing it at 0, as the paper's listing does, would bias the importance weights.
  root.score = earlier ? earlier->best_left(kRoot) : root_gumbel(root.noise);
  if (rules.record_scores) scores_[kRoot] = root.score;
  if (!earlier) return;
  root.drawn = kRoot;
  traces_.push_back({.drawn = kRoot});
  if (root.score == -kInfinity || input.k == 0) prefixes_.clear();
}

void StochasticBeam::merge(const Logits& logits, Team& team, Workspace& workspace) {
  if (earlier_) traces_.resize(history_.size());
  next_threshold_ = Step(*this, logits, team, workspace).run();
}

void StochasticBeam::end_live_prefixes() {
  next_ = prefixes_;
  for (Prefix& prefix : next_) {
    if (prefix.live()) prefix.status = Status::cut_off;
  }
  next_threshold_ = threshold_;
}

void StochasticBeam::commit() noexcept {
  Beam::commit();
  threshold_ = next_threshold_;
}

double StochasticBeam::nanoseconds_per_row(const Logits& logits) const {
  // Under a constraint only the allowed logits are read, and there are seldom many.
  return row_nanoseconds(rules_.constraint ? std::min<std::size_t>(logits.first.size, kTile)
                                           : logits.first.size);
}

}  // namespace sbs
