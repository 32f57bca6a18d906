#include "batch/search.hpp"

#include "search/stochastic.hpp"
#include "tree/identity.hpp"

namespace sbs {

Search::Search(Inputs inputs, MakeGroup make_group)
    : inputs_(std::move(inputs)), make_group_(std::move(make_group)) {
  for (std::size_t i = 0; done_ && i < inputs_.size(); ++i) done_ = !inputs_[i].needs_step();
  if (done_) form_groups(0);
}

std::shared_ptr<Search> Search::stochastic(Inputs inputs) {
  return std::make_shared<Search>(std::move(inputs), [](const Group::Setting& setting) {
    return std::make_unique<StochasticGroup>(setting);
  });
}

std::shared_ptr<Search> Search::beam_search(Inputs inputs,
                                            const BeamSearchGroup::Options& options) {
  return std::make_shared<Search>(std::move(inputs), [options](const Group::Setting& setting) {
    return std::make_unique<BeamSearchGroup>(setting, options);
  });
}

const Rows& Search::rows() {
  if (!done_ && lockstep_.done()) lockstep_.start(inputs_, 0, inputs_.size());
  return lockstep_.rows();
}

std::span<const std::int64_t> Search::ids() {
  const Rows& live = rows();
  const std::size_t length = depth();
  if (!ids_.empty() && ids_depth_ == length) return ids_;
  std::vector<std::int64_t> ids(live.size());
  if (!ids_.empty() && ids_depth_ + 1 == length) {
    for (std::size_t row = 0; row < ids.size(); ++row) {
      ids[row] = extend_id(ids_[live.parents[row]], live.last[row]);
    }
  } else {
    std::vector<std::int64_t> tokens(ids.size() * length);
    write_tokens(tokens.data());
    for (std::size_t row = 0; row < ids.size(); ++row) {
      ids[row] = id_of(std::span(tokens).subspan(row * length, length));
    }
  }
  ids_depth_ = length;
  return ids_ = std::move(ids);
}

void Search::advance(const Logits& logits, const StopFunction& stop) {
  if (done_) throw std::logic_error("the search is done");
  if (version_ == 0) form_groups(logits.first.size);
  check_vocabulary(logits);
  // Truncating a row can take as much memory as reading dozens.
  max_logits_ = std::max(max_logits_, std::max<std::size_t>(rows().size(), 64) * logits.first.size);
  lockstep_.advance(groups_, logits, workspaces(), workspaces().lead(), stop);
  note_change(lockstep_.done());
}

void Search::cut_off() {
  if (done_) return;
  if (version_ == 0) form_groups(0);
  lockstep_.cut_off(groups_);
  note_change(true);
}

bool Search::run_natively(const NativeRun& run) {
  if (done_) return true;
  if (version_ > 0) throw std::logic_error("a native step must run the whole search");
  inputs_.check_endings_fit(run.step.vocab_size);
  std::optional<Groups> groups = decode_natively(inputs_, make_group_, run, workspaces());
  if (!groups) return false;
  max_prefixes_ = SIZE_MAX;  // unknown
  groups_ = std::move(*groups);
  note_change(true);
  return true;
}

PathCounts Search::path_counts() const {
  PathCounts total;
  for (const auto& group : groups_) {
    const PathCounts& own = group->path_counts();
    total.merge += own.merge;
    total.short_row_sampler += own.short_row_sampler;
    total.first_child_sampler += own.first_child_sampler;
    total.short_row_selector += own.short_row_selector;
  }
  return total;
}

std::vector<Outcome> Search::outcomes() const {
  if (!done_) throw std::logic_error("the search is not done");
  std::vector<Outcome> outcomes;
  outcomes.reserve(inputs_.size());
  for (const auto& group : groups_) {
    for (std::size_t i = 0; i < group->inputs().size(); ++i) outcomes.push_back(group->outcome(i));
  }
  return outcomes;
}

// The vocabulary may change from step to step, so an end token has some steps in which to appear.
// The sizes of ragged rows depend on what was drawn, and prove nothing.
void Search::check_vocabulary(const Logits& logits) {
  constexpr std::uint32_t kPatience = 32;
  if (version_ == 0) steps_to_fit_ = std::min(inputs_.longest(), kPatience);
  widest_row_ = std::max(widest_row_, logits.ragged ? kMaxColumns : logits.first.size);
  if (depth() + 1 == steps_to_fit_) inputs_.check_endings_fit(widest_row_);
}

// Large enough that an input costs little, and small enough for threads to share a step.
void Search::form_groups(std::size_t row_size) {
  const double enough = Workers::kSmallJobNanoseconds / 4 / row_nanoseconds(row_size);
  rows();
  groups_.clear();
  for (std::size_t begin = 0, end = 0; begin < inputs_.size(); begin = end) {
    std::size_t prefixes = 0;
    while (end < inputs_.size() && prefixes < enough) prefixes += inputs_[end++].k;
    Group& group = *groups_.emplace_back(make_group_({begin, inputs_.records_tree()}));
    group.reserve(end - begin, prefixes);
    max_prefixes_ = std::max(max_prefixes_, prefixes);
    for (std::size_t i = begin; i < end; ++i) group.add(inputs_[i], static_cast<std::uint32_t>(i));
  }
}

ThreadWorkspaces& Search::workspaces() {
  if (!workspaces_) workspaces_ = ThreadWorkspaces::borrow(inputs_.threads());
  return *workspaces_;
}

void Search::note_change(bool is_done) {
  ++version_;
  done_ = is_done;
  if (!done_) return;
  // The results need memory next.
  lockstep_.release_rows();
  for (const auto& group : groups_) group->release_beams();
  if (workspaces_) ThreadWorkspaces::give_back(std::move(workspaces_), max_prefixes_, max_logits_);
}

}  // namespace sbs
