// Turns leaves into NumPy arrays.
#pragma once

#include "bindings/bindings.hpp"
#include "search/group.hpp"

namespace sbs {

// (tokens, token_log_probs, lengths, log_probs, finished, scores). The first two hold the sequences
// end to end. Dead ends appear only in log_probs, after the sequences.
py::tuple export_leaves(const History&, std::span<const Prefix> leaves);

// (parents, tokens, log_probs, scores, survived), or None if the beam kept no record.
py::object export_tree(const Beam&);

}  // namespace sbs
