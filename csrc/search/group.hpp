// One input's search: what stochastic and deterministic beams have in common.
#pragma once

#include <span>

#include "constraints/logits.hpp"
#include "constraints/rules.hpp"
#include "sampling/noise.hpp"
#include "tree/history.hpp"

namespace sbs {

class Team;
struct Workspace;

enum class Status : std::uint8_t { live, finished, cut_off, dead_end };

struct Prefix {
  double score = 0;  // its Gumbel in stochastic search
  double log_prob = 0;
  Noise noise = {};
  NodeId node = kRoot;
  std::uint32_t length = 0;
  std::int32_t last = -1;
  std::uint32_t row = 0;   // a new child has its parent's until rows are placed
  Trie::Node allowed = 0;  // its node in the constraint
  NodeId drawn = kNoNode;  // its node in the tree of earlier draws
  Status status = Status::live;

  bool live() const { return status == Status::live; }
};

struct Input {
  std::size_t k;
  std::uint32_t max_length;
  std::int32_t start_token = -1;
};

// A step has two phases, so that bad logits for any input leave the whole batch as it was.
class Beam {
 public:
  // `rules` must outlive the beam.
  Beam(const Rules& rules, const Input& input);
  virtual ~Beam() = default;

  // Works out the next beam, leaving this one as it is. `workspace` is the calling thread's.
  void expand(const Logits&, Team&, Workspace& workspace);
  // Works out instead the beam that a length limit at this depth would have left.
  void cut_off();
  virtual void commit() noexcept;

  std::span<Prefix> prefixes() { return prefixes_; }
  std::span<const Prefix> next_prefixes() const { return next_; }
  const Input& input() const { return input_; }
  const History& history() const { return history_; }

  // Each node's score, if the rules ask for a record.
  std::span<const double> scores() const { return scores_; }

  // A rough cost of one row of these logits, for deciding on threads.
  virtual double nanoseconds_per_row(const Logits& logits) const {
    return row_nanoseconds(logits.first.size);
  }

  // The result, best first, once no prefix is live.
  virtual std::span<const Prefix> leaves() const = 0;

  // Replaces the beam by live prefixes, best first, for a caller that keeps its own.
  void adopt(std::vector<Prefix> prefixes);

 protected:
  virtual void merge(const Logits&, Team&, Workspace&) = 0;
  virtual void end_live_prefixes() = 0;

  // A row as the search sees it: under a constraint, only the logits of the allowed tokens.
  Values allowed_logits(const Prefix& parent, const Logits& logits, Buffer<double>& memory) const {
    const Values row = logits.row(parent.row);
    return rules_.constraint ? rules_.constraint->gather(parent.allowed, row, memory) : row;
  }

  // A token's index in `allowed_logits`; past the end if it is not there.
  std::uint32_t index_of(const Prefix& parent, std::uint32_t token) const {
    return rules_.constraint ? rules_.constraint->find(parent.allowed, token) : token;
  }

  // The child at an index of `allowed_logits`. It keeps its parent's node until it is recorded.
  Prefix child_of(const Prefix& parent, std::uint32_t index, double token_log_prob) const {
    Prefix child = parent;
    child.log_prob += token_log_prob;
    child.length += 1;
    child.drawn = kNoNode;
    std::uint32_t token = index;
    bool ends = false;
    if (const Trie* trie = rules_.constraint.get()) {
      child.allowed = trie->child(parent.allowed, index);
      token = trie->token(child.allowed);
      ends = trie->child_count(child.allowed) == 0;
    }
    child.last = static_cast<std::int32_t>(token);
    child.status = ends || rules_.is_end(token)        ? Status::finished
                   : child.length == input_.max_length ? Status::cut_off
                                                       : Status::live;
    return child;
  }

  void record(Prefix& child, double token_log_prob, std::uint32_t draw) {
    const auto token = static_cast<std::uint32_t>(child.last);
    child.node = history_.add({token_log_prob, child.node, token, draw, child.length});
    if (rules_.record_scores) scores_.push_back(child.score);
  }

  const Rules& rules_;
  Input input_;
  std::vector<Prefix> prefixes_, next_;  // best first
  History history_;
  std::vector<double> scores_;

 private:
  void discard_next();
  void check_constraint_fits(const Logits&) const;

  std::size_t committed_nodes_ = 1;
};

}  // namespace sbs
