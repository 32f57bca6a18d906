// A batch of searches in progress, for one thread at a time.
#pragma once

#include "batch/native.hpp"
#include "search/beam_search.hpp"
#include "search/workspace.hpp"

namespace sbs {

class Search {
 public:
  Search(Inputs, MakeGroup);
  Search(const Search&) = delete;  // its groups point at its inputs' rules

  static std::shared_ptr<Search> stochastic(Inputs);
  static std::shared_ptr<Search> beam_search(Inputs, const BeamSearchGroup::Options&);

  const Inputs& inputs() const { return inputs_; }
  bool done() const { return done_; }
  std::size_t depth() const { return lockstep_.depth(); }

  // How often the search has changed, by a step, a cut or a native run.
  std::size_t version() const { return version_; }

  // What the next step needs logits for. `write_tokens` takes room for `depth` tokens a row.
  const Rows& rows();
  void write_tokens(std::int64_t* out) const { lockstep_.write_tokens(groups_, out); }

  // The identity of each row's prefix. Reading them at every step costs one hash a row.
  std::span<const std::int64_t> ids();

  // Each of these succeeds, or throws and changes nothing.
  void advance(const Logits&, const StopFunction& = {});
  void cut_off();
  // Returns false if it was interrupted, which changes nothing either.
  bool run_natively(const NativeRun&);

  // Ends the threads now, since a traceback can keep a failed search alive for long.
  void dismiss_threads() { workspaces_.reset(); }

  PathCounts path_counts() const;

  // For a search that is done.
  GroupSpan groups() const { return groups_; }
  std::vector<Outcome> outcomes() const;

 private:
  void check_vocabulary(const Logits&);
  void form_groups(std::size_t row_size);
  ThreadWorkspaces& workspaces();
  void note_change(bool is_done);

  const Inputs inputs_;
  const MakeGroup make_group_;
  Groups groups_;  // formed at the first step, when the cost of a row is known
  Lockstep lockstep_;
  std::unique_ptr<ThreadWorkspaces> workspaces_;   // from the first step to the last
  std::size_t max_prefixes_ = 0, max_logits_ = 0;  // of a step
  std::vector<std::int64_t> ids_;                  // as last read
  std::size_t ids_depth_ = 0;
  std::size_t widest_row_ = 0, steps_to_fit_ = 0;
  std::size_t version_ = 0;
  bool done_ = true;
};

}  // namespace sbs
