// The step of stochastic beam search: of all children and leaves, keep the k highest Gumbels.
#pragma once

#include "search/merge.hpp"
#include "search/stochastic.hpp"

namespace sbs {

// `Source` derives from this class, and says where a parent's children come from:
//
//   start(parent, children, memory)  starts the stream of a row that has been opened
//   irrelevant()                     a Gumbel below which a stream may end
//   drawn_before(a, b)               the order of two siblings' nodes
template <class Source>
class StochasticGroup::StochasticMerge : protected Merge<Source, SampledRow> {
 public:
  StochasticMerge(StochasticGroup& group, const Beam& beam, const Logits& logits,
                  ThreadWorkspaces& workspaces, Workspace& workspace)
      : Base(group, beam, beam.end, logits, workspaces, workspace, workspace.sampled),
        group_(group),
        choices_(group.choices_),
        threshold_(beam.threshold),
        // Every parent passes its Gumbel to a child, so nothing below a full beam can get in.
        cutoff_(beam.end - beam.begin == input_.k && group.keeps_dead_ends_
                    ? parents_.score[beam.end - 1]
                    : -kInfinity) {
    choices_.clear();
  }

  [[gnu::flatten]] Selection run() {
    Base::run();
    return {choices_, std::max(threshold_, this->best_left()), this->overtaken_parents()};
  }

 protected:
  using Base = Merge<Source, SampledRow>;
  using Base::input_, Base::logits_, Base::parents_, Base::shaper_, Base::workspace_;
  using Offer = sbs::Offer<SampledRow>;
  friend Base;

  std::size_t wanted() const { return input_.k - choices_.size(); }
  double bound(std::uint32_t place) const { return parents_.score[place]; }

  // A parent's turn has come. A leaf stays in the beam; a prefix gives way to its best child.
  void visit(std::uint32_t place) {
    if (!parents_.is_live(place)) return keep_parent(place, Choice::kLeaf);
    if (this->is_done(place)) return keep_parent(place, Choice::kFinished);
    SampledRow& row = this->visited_row(place);
    if (!row.dead_end) return source().keep_newest(place, row);
    this->release(row);
    if (group_.keeps_dead_ends_) keep_parent(place, Choice::kDeadEnd);
  }

  // A later child's turn has come.
  void take(const Offer& offer) {
    draw(*offer.row, workspace_);
    source().keep_newest(offer.parent, *offer.row);
  }

  // Keeps the child just drawn, and lets its next sibling compete.
  void keep_newest(std::uint32_t place, SampledRow& row) {
    choices_.push_back({row.newest.gumbel, row.newest.log_prob, place, row.newest.index});
    if (!compete({row.children.gumbel(), place, row.children.draws(), &row})) this->release(row);
  }

  void keep_parent(std::uint32_t place, std::uint32_t as) {
    choices_.push_back({parents_.score[place], 0, place, as});
  }

  // Offers a child, unless it is sure to be left out.
  bool compete(const Offer& child) {
    if (child.score < cutoff_ || child.score == -kInfinity) {
      threshold_ = std::max(threshold_, child.score);
      return false;
    }
    this->offer(child);
    return true;
  }

  // The path with the earlier draws wins. Unlike the order of rows, that does not depend on k, so a
  // sample stays nested in every larger one.
  [[gnu::noinline]] bool wins_tie(const Offer& a, const Offer& b) {
    if (a.parent == b.parent) return a.draw < b.draw;
    const Path first = parents_[a.parent].path(), second = parents_[b.parent].path();
    const auto [one, other] = group_.history_.parting(first, second);
    return one == other ? first.length > second.length : source().drawn_before(one, other);
  }

  // Reading rows

  bool reads_row(std::uint32_t place) const {
    return parents_.is_live(place) && !this->is_done(place);
  }

  // Returns what is wrong with the row, if anything.
  const char* open(const Prefix& parent, SampledRow& row, Workspace& own) {
    RowSampler& sampler = row.children.sampler;
    const Rules& rules = *input_.rules;
    const auto scan = [&] {
      return sampler.open(rules.softmax, rules.truncation, own.sampling, this->workspaces_.workers);
    };
    return shaper_.shape(parent, shaper_.for_sampling(), sampler.row, own.shaping, scan);
  }

  void read(const Prefix& parent, SampledRow& row, Workspace& own) {
    row.fault = open(parent, row, own);
    if (row.fault) return;
    source().start(parent, row.children, own);
    row.dead_end = row.children.sampler.empty();
    if (!row.dead_end) draw(row, own);
  }

  void draw(SampledRow& row, Workspace& own) {
    ChildStream& children = row.children;
    const std::uint32_t index = children.draw(own.sampling);
    row.newest = {children.gumbel(), children.sampler.log_prob(index), index, children.draws()};
    children.advance(index, source().irrelevant(), own.sampling);
  }

  Source& source() { return static_cast<Source&>(*this); }

  StochasticGroup& group_;
  Column<Choice>& choices_;
  double threshold_;

 private:
  const double cutoff_;
};

}  // namespace sbs
