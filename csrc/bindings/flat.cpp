#include "flat/flat.hpp"

#include "bindings/logits_view.hpp"
#include "search/workspace.hpp"

namespace sbs {
namespace {

// Calls `work(matrix, team)` without the GIL.
template <class Work>
void run(const LogitsView& view, std::size_t k, std::size_t threads, const Work& work) {
  require(k > 0, "k must be at least 1");
  const CoreCall call(view.rows * row_nanoseconds(view.logits.first.size) + 60.0 * k);
  std::unique_ptr<Team> team = Team::borrow(threads);
  work(Matrix{view.logits, view.rows}, *team);
  Team::give_back(std::move(team), k, view.rows * view.logits.first.size);
}

const double* per_row(const DenseArray<double>& values, const LogitsView& view) {
  require(static_cast<std::size_t>(values.size()) == view.rows, "one value for each row");
  return values.data();
}

template <class T, class Field>
py::array_t<T> column(const Children& children, Field Child::* field) {
  auto values = new_array<T>(children.best.size());
  T* out = values.mutable_data();
  for (const Child& child : children.best) *out++ = child.*field;
  return values;
}

py::tuple take_stochastic_step(const py::array& logits, const DenseArray<double>& log_probs,
                               const DenseArray<double>& gumbels, std::size_t k, double temperature,
                               std::uint64_t seed, std::size_t threads) {
  const LogitsView view(logits);
  Children children;
  run(view, k, threads, [&](const Matrix& matrix, Team& team) {
    children = stochastic_step(matrix, per_row(log_probs, view), per_row(gumbels, view), k,
                               temperature, seed, team);
  });
  return py::make_tuple(column<std::int64_t>(children, &Child::row),
                        column<std::int64_t>(children, &Child::token),
                        column<double>(children, &Child::log_prob),
                        column<double>(children, &Child::score), children.threshold);
}

py::tuple take_beam_step(const py::array& logits, const DenseArray<double>& log_probs,
                         std::size_t k, double temperature, std::size_t threads) {
  const LogitsView view(logits);
  Children children;
  run(view, k, threads, [&](const Matrix& matrix, Team& team) {
    children = beam_step(matrix, per_row(log_probs, view), k, temperature, team);
  });
  return py::make_tuple(column<std::int64_t>(children, &Child::row),
                        column<std::int64_t>(children, &Child::token),
                        column<double>(children, &Child::log_prob));
}

py::tuple take_top_k(const py::array& values, std::size_t k, std::size_t threads) {
  const LogitsView view(values);
  require(k <= view.logits.first.size, "k must be at most the length of a row");
  auto indices = new_array<std::int64_t>(view.rows, k);
  py::array best(values.dtype(), std::array{view.rows, k});
  run(view, k, threads, [&](const Matrix& matrix, Team& team) {
    top_k(matrix, k, indices.mutable_data(), best.mutable_data(), team);
  });
  return py::make_tuple(indices, best);
}

py::tuple take_gumbel_top_k(const py::array& logits, std::size_t k, double temperature,
                            std::uint64_t seed, std::size_t threads) {
  const LogitsView view(logits);
  auto indices = new_array<std::int64_t>(view.rows, k);
  auto gumbels = new_array<double>(view.rows, k);
  run(view, k, threads, [&](const Matrix& matrix, Team& team) {
    gumbel_top_k(matrix, k, temperature, seed, indices.mutable_data(), gumbels.mutable_data(),
                 team);
  });
  return py::make_tuple(indices, gumbels);
}

}  // namespace

void bind_flat(py::module_& module) {
  module.def("stochastic_step", &take_stochastic_step, "logits"_a, "log_probs"_a, "gumbels"_a,
             "k"_a, "temperature"_a, "seed"_a, "threads"_a);
  module.def("beam_step", &take_beam_step, "logits"_a, "log_probs"_a, "k"_a, "temperature"_a,
             "threads"_a);
  module.def("top_k", &take_top_k, "values"_a, "k"_a, "threads"_a);
  module.def("gumbel_top_k", &take_gumbel_top_k, "logits"_a, "k"_a, "temperature"_a, "seed"_a,
             "threads"_a);
}

}  // namespace sbs
