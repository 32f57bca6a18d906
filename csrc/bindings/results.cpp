#include "bindings/results.hpp"

#include <iterator>

namespace sbs {
namespace {

bool is_sequence(const Prefix& leaf) { return leaf.status != Status::dead_end; }

// One row for each length, from values that lie end to end.
template <class T, int kFill>
py::array_t<T> pad(const DenseArray<T>& values, const DenseArray<std::int64_t>& lengths) {
  const std::span each(lengths.data(), lengths.size());
  const std::int64_t width = each.empty() ? 0 : std::ranges::max(each);
  py::array_t<T> rows({static_cast<std::int64_t>(each.size()), width});
  std::int64_t start = 0;
  T* row = rows.mutable_data();
  for (const std::int64_t length : each) {
    require(0 <= length && length <= values.size() - start, "the lengths do not fit the values");
    row = std::fill_n(std::copy_n(values.data() + start, length, row), width - length, kFill);
    start += length;
  }
  return rows;
}

}  // namespace

void bind_results(py::module_& module) {
  module.def("pad_tokens", pad<std::int64_t, -1>);
  module.def("pad_log_probs", pad<double, 0>);
}

py::tuple export_leaves(const History& history, std::span<const Prefix> leaves) {
  struct Placed {
    NodeId node;
    std::size_t start;  // among all the tokens
  };
  const std::size_t count = std::ranges::count_if(leaves, is_sequence);
  std::vector<Placed> sequences;
  sequences.reserve(count);
  py::array_t<std::int64_t> lengths(count);
  py::array_t<double> log_probs(leaves.size()), scores(count);
  py::array_t<bool> finished(count);
  std::size_t total = 0;
  double* dead_end = log_probs.mutable_data() + count;
  for (const Prefix& leaf : leaves) {
    if (!is_sequence(leaf)) {
      *dead_end++ = leaf.log_prob;
      continue;
    }
    const std::size_t i = sequences.size();
    sequences.push_back({leaf.node, std::exchange(total, total + leaf.length)});
    lengths.mutable_data()[i] = leaf.length;
    log_probs.mutable_data()[i] = leaf.log_prob;
    scores.mutable_data()[i] = leaf.score;
    finished.mutable_data()[i] = leaf.status == Status::finished;
  }

  py::array_t<std::int64_t> tokens(total);
  py::array_t<double> token_log_probs(total);
  std::int64_t* token_at = tokens.mutable_data();
  double* log_prob_at = token_log_probs.mutable_data();
  walk_paths(
      count, [&](std::size_t i) { return Path{&history, sequences[i].node}; },
      [&](std::size_t i, const Node& node) {
        token_at[sequences[i].start + node.length - 1] = node.token;
        log_prob_at[sequences[i].start + node.length - 1] = node.token_log_prob;
      });
  return py::make_tuple(tokens, token_log_probs, lengths, log_probs, finished, scores);
}

py::object export_tree(const Beam& beam) {
  if (beam.scores().empty()) return py::none();
  const History& history = beam.history();
  const std::size_t count = history.size();
  std::vector<Prefix> sequences;
  std::ranges::copy_if(beam.leaves(), std::back_inserter(sequences), is_sequence);
  const std::vector<bool> on_path = history.paths_to(sequences);

  py::array_t<std::int64_t> parents(count), tokens(count);
  py::array_t<double> log_probs(count), scores(count, beam.scores().data());
  py::array_t<bool> survived(count);
  double* log_prob = log_probs.mutable_data();
  for (NodeId id = 0; id < count; ++id) {
    const Node& node = history[id];
    parents.mutable_data()[id] = id == kRoot ? -1 : std::int64_t{node.parent};
    tokens.mutable_data()[id] = id == kRoot ? -1 : std::int64_t{node.token};
    log_prob[id] = id == kRoot ? 0 : log_prob[node.parent] + node.token_log_prob;
    survived.mutable_data()[id] = on_path[id];
  }
  return py::make_tuple(parents, tokens, log_probs, scores, survived);
}

}  // namespace sbs
