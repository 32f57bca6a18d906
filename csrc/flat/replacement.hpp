// Independent draws, made from a sample without replacement.
#pragma once

#include <cstdint>
#include <span>

namespace sbs {

// Fills `indices` with positions in `log_probs`, which are those of distinct sequences in the order
// drawn. There are at least as many of those as of indices, unless they are the whole tree.
void draw_with_replacement(std::span<const double> log_probs, std::uint64_t seed,
                           std::span<std::int64_t> indices);

}  // namespace sbs
