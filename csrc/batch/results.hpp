// What a batch has found, as columns that hold input after input.
#pragma once

#include "search/group.hpp"

namespace sbs {

// Each kind of starts has an entry more, for the end.
struct ResultColumns {
  // By input:
  std::int64_t *starts, *dead_end_starts;
  double* thresholds;
  // By sequence:
  std::int64_t* token_starts;
  double *log_probs, *scores;
  bool* finished;
  // By token:
  std::int32_t* tokens;
  double* token_log_probs;
  // By dead end:
  double* dead_end_log_probs;
};

struct ResultSizes {
  std::size_t sequences = 0, tokens = 0, dead_ends = 0;
};

ResultSizes measure(std::span<const Outcome>);
void write_results(std::span<const Outcome>, const ResultColumns&);

// Every prefix that held a place in one input's beam. The root comes first.
struct Explored {
  std::vector<std::int64_t> parents, tokens;
  std::vector<double> log_probs, scores;
  std::vector<std::uint8_t> survived;
};

// One for each input of a group that has recorded its scores and ended.
std::vector<Explored> explored_by(const Group&);

}  // namespace sbs
