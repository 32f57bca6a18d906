// Puts the questions of a step's groups to the user's stop function, all together.
#pragma once

#include <functional>

#include "search/group.hpp"

namespace sbs {

struct Candidates {
  std::size_t count, length;
  const std::int64_t *tokens, *inputs;  // a row of tokens for each
};

// It writes whether each candidate stops.
using StopFunction = std::function<void(const Candidates&, bool* stops)>;

// Settles the groups' open questions, and leaves in `groups` those that had guessed wrong.
void consult(const StopFunction&, std::vector<Group*>& groups, std::size_t depth);

}  // namespace sbs
