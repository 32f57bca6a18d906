// The beams of consecutive inputs, which share their memory and take a step on one thread.
#pragma once

#include "constraints/shaper.hpp"
#include "constraints/stops.hpp"

namespace sbs {

class ThreadWorkspaces;
struct Workspace;

struct Input {
  const Rules* rules;  // which must outlive the search
  std::uint32_t k;
  std::uint32_t max_length;
  std::int32_t start_token = -1;
  std::uint64_t seed = 0;

  bool needs_step() const { return k > 0 && max_length > 0; }
};

// An input that has a live prefix.
struct Beam {
  std::uint32_t input;       // its place in the group
  std::uint32_t begin, end;  // of its prefixes
  double threshold;          // the best Gumbel ever left out
};

// A member of the next beam.
struct Choice {
  // In place of an index, these keep the parent itself: as it is, or as a new leaf.
  static constexpr std::uint32_t kLeaf = 0x80000000,
                                 kFinished = kLeaf + std::uint32_t(Status::finished),
                                 kDeadEnd = kLeaf + std::uint32_t(Status::dead_end);

  double score;
  double token_log_prob;
  std::uint32_t parent;  // its place
  std::uint32_t index;   // in the parent's shaped row
};

// What a stochastic step makes of one beam.
struct Selection {
  std::span<const Choice> choices;  // best first
  double threshold;
  std::size_t overtaken_parents;
};

// How many beams each path has chosen, in steps that were refused or repeated too. Every path gives
// the same results, so only this can show a test which one ran.
struct PathCounts {
  std::uint64_t merge = 0, short_row_sampler = 0, first_child_sampler = 0, short_row_selector = 0;
};

// What stochastic and deterministic search have in common. A step has two phases, so that bad
// logits for any input leave the whole batch as it was.
class Group {
 public:
  struct Setting {
    std::size_t first_input = 0;  // in the batch
    bool records_scores = false;
  };

  explicit Group(const Setting& setting) : setting_(setting) {}
  virtual ~Group() = default;

  // Makes room for inputs whose k add up to `prefixes`.
  void reserve(std::size_t inputs, std::size_t prefixes);
  // Starts the next input. Its root has the given row.
  void add(const Input&, std::uint32_t row);
  // The same from live prefixes, best first, for a caller that keeps its own beam.
  void adopt(const Input&, std::span<const Prefix> parents, std::size_t rows);

  // Works out the next beams, leaving these as they are. `workspace` is the calling thread's.
  void expand(const Logits&, ThreadWorkspaces&, Workspace& workspace);
  // Works out instead the beams that a length limit at this depth would have left.
  void cut_off();
  std::size_t next_row_count() const { return next_row_count_; }
  void commit() noexcept;

  // A rough cost of one row of these logits, for deciding on threads.
  virtual double nanoseconds_per_row(const Input&, const Logits& logits) const {
    return row_nanoseconds(logits.first.size);
  }

  std::uint32_t depth() const { return depth_; }  // the length of the live prefixes
  std::size_t first_input() const { return setting_.first_input; }
  std::span<const Input> inputs() const { return inputs_; }
  std::span<const Beam> beams() const { return beams_; }
  const Prefixes& prefixes() const { return prefixes_; }
  const History& history() const { return history_; }
  const PathCounts& path_counts() const { return path_counts_; }

  Shaper shaper(const Beam& beam, const Logits& logits, Workers& workers) const {
    return {*inputs_[beam.input].rules, logits, history_, workers,
            steering_.empty() ? nullptr : &steering_[beam.input]};
  }

  StopAnswers& stop_answers() { return stop_answers_; }

  // Each node's score, if the setting asks for them.
  std::span<const double> scores() const { return scores_; }

  // Frees what only steps need, once every input has ended.
  void release_beams() noexcept {
    prefixes_ = {};
    next_ = {};
    stop_answers_ = {};
  }

  // For an input that has no beam any more.
  Outcome outcome(std::size_t input) const;

 protected:
  virtual Prefix root_of(const Input&) { return {}; }

  // These append each beam's next prefixes to `next_`, and `close` it.
  virtual void merge_beams(const Logits&, ThreadWorkspaces&, Workspace&) = 0;
  virtual void cut_off_beams() = 0;
  void close(const Beam&, double threshold = -kInfinity);

  // Appends the prefixes that the choices stand for. Without noise, a score is a log-probability.
  template <bool kHasNoise>
  void append(std::span<const Choice>, const Beam&, const Shaper&);

  // Whether the child of the prefix at `parent` ends at a stop. StopAnswers explains the rest.
  bool stops(const Beam&, std::uint32_t parent, std::uint32_t token, std::size_t& guesses_left);

  // Says that at most this many nodes have lost their last prefix. They are freed once that may be
  // half of all. A search that keeps tables by node must not call it.
  void abandon(std::size_t nodes) { abandoned_ += nodes; }

  const Setting setting_;
  std::vector<Input> inputs_;
  std::vector<Beam> beams_;
  Prefixes prefixes_, next_;  // beam after beam
  History history_;
  std::vector<Steering> steering_;  // by input, in an adaptive round
  Column<Choice> choices_;          // for the beam at hand
  PathCounts path_counts_;

 private:
  struct Ending {
    std::size_t first_leaf;
    std::uint32_t leaves;
    double threshold;
  };

  void begin_next();
  void settle_endings(std::span<const Choice>, const Beam&, std::size_t begin);
  void free_abandoned_nodes();
  void retire(std::uint32_t input, Prefixes&, std::uint32_t begin, double threshold);
  void mark_committed() noexcept;

  std::vector<Beam> next_beams_;
  StopAnswers stop_answers_;
  std::size_t next_row_count_ = 0;
  std::uint32_t depth_ = 0;
  Column<double> scores_;
  Column<Leaf> leaves_;                         // of the inputs that have ended
  std::vector<Ending> endings_;                 // by input
  std::size_t abandoned_ = 0, kept_nodes_ = 0;  // since the history was last freed, and by that
  std::size_t committed_nodes_ = 0, committed_leaves_ = 0;
};

using Groups = std::vector<std::unique_ptr<Group>>;

}  // namespace sbs
