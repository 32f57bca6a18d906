#include "bindings/results.hpp"

#include "tree/identity.hpp"

namespace sbs {
namespace {

// A row for each sequence.
template <class From, class To, int kFill>
py::array_t<To> pad(const DenseArray<From>& values, const DenseArray<std::int64_t>& bounds) {
  const auto starts = checked_starts(bounds, values);
  const std::int64_t count = std::ssize(starts) - 1;
  std::int64_t width = 0;
  for (std::int64_t i = 0; i < count; ++i) width = std::max(width, starts[i + 1] - starts[i]);
  auto rows = new_array<To>(count, width);
  To* out = rows.mutable_data();
  const From* all = values.data();
  if (starts.back() - starts.front() == count * width) {
    std::copy_n(all + starts.front(), count * width, out);
    return rows;
  }
  std::fill_n(out, count * width, kFill);
  for (std::int64_t i = 0; i < count; ++i) {
    std::copy(all + starts[i], all + starts[i + 1], out + i * width);
  }
  return rows;
}

py::array_t<std::int64_t> sequence_ids(const DenseArray<std::int32_t>& tokens,
                                       const DenseArray<std::int64_t>& bounds) {
  const auto starts = checked_starts(bounds, tokens);
  auto ids = new_array<std::int64_t>(starts.size() - 1);
  for (std::size_t i = 0; i + 1 < starts.size(); ++i) {
    ids.mutable_data()[i] =
        id_of(std::span(tokens.data() + starts[i], tokens.data() + starts[i + 1]));
  }
  return ids;
}

// In the place of each token, the id of the prefix that it follows.
py::array_t<std::int64_t> prefix_ids(const DenseArray<std::int32_t>& tokens,
                                     const DenseArray<std::int64_t>& starts) {
  py::array_t<std::int64_t> rows = pad<std::int32_t, std::int64_t, -1>(tokens, starts);
  const py::ssize_t width = rows.shape(1);
  for (py::ssize_t row = 0; row < rows.shape(0); ++row) {
    std::int64_t id = kEmptyId;
    for (std::int64_t& cell : std::span(rows.mutable_data() + row * width, width)) {
      if (cell >= 0) cell = std::exchange(id, extend_id(id, cell));
    }
  }
  return rows;
}

template <class T>
T* add_column(py::dict& columns, const char* name, std::size_t size) {
  auto column = new_array<T>(size);
  // Interned names pass for keyword arguments without being compared.
  columns[py::reinterpret_steal<py::str>(PyUnicode_InternFromString(name))] = column;
  return column.mutable_data();
}

}  // namespace

void bind_results(py::module_& module) {
  module.def("pad_tokens", pad<std::int32_t, std::int64_t, -1>, "tokens"_a, "starts"_a);
  module.def("sequence_ids", sequence_ids, "tokens"_a, "starts"_a);
  module.def("prefix_ids", prefix_ids, "tokens"_a, "starts"_a);
  module.def("pad_log_probs", pad<double, double, 0>, "log_probs"_a, "starts"_a);
}

py::dict export_results(std::span<const Outcome> outcomes) {
  const auto [sequences, tokens, dead_ends] = measure(outcomes);
  const std::size_t inputs = outcomes.size();
  py::dict columns;
  write_results(
      outcomes,
      {
          .starts = add_column<std::int64_t>(columns, "starts", inputs + 1),
          .dead_end_starts = add_column<std::int64_t>(columns, "dead_end_starts", inputs + 1),
          .thresholds = add_column<double>(columns, "thresholds", inputs),
          .token_starts = add_column<std::int64_t>(columns, "token_starts", sequences + 1),
          .log_probs = add_column<double>(columns, "log_probs", sequences),
          .scores = add_column<double>(columns, "scores", sequences),
          .finished = add_column<bool>(columns, "finished", sequences),
          .tokens = add_column<std::int32_t>(columns, "tokens", tokens),
          .token_log_probs = add_column<double>(columns, "token_log_probs", tokens),
          .dead_end_log_probs = add_column<double>(columns, "dead_end_log_probs", dead_ends),
      });
  return columns;
}

py::dict export_explored(const Explored& tree) {
  const std::size_t size = tree.parents.size();
  py::dict columns;
  std::ranges::copy(tree.parents, add_column<std::int64_t>(columns, "parents", size));
  std::ranges::copy(tree.tokens, add_column<std::int64_t>(columns, "tokens", size));
  std::ranges::copy(tree.log_probs, add_column<double>(columns, "log_probs", size));
  std::ranges::copy(tree.scores, add_column<double>(columns, "gumbels", size));
  std::ranges::copy(tree.survived, add_column<bool>(columns, "survived", size));
  return columns;
}

}  // namespace sbs
