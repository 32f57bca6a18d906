#include "flat/flat.hpp"

#include <numeric>

#include "bindings/logits_view.hpp"
#include "search/workspace.hpp"

namespace sbs {
namespace {

// Calls `work(matrix, workspaces)` without the GIL.
template <class Work>
void run(const LogitsView& view, std::size_t k, std::size_t threads, const Work& work) {
  require(k > 0, "k must be at least 1");
  const CoreCall call(view.rows * row_nanoseconds(view.logits.first.size) + 60.0 * k);
  std::unique_ptr<ThreadWorkspaces> workspaces = ThreadWorkspaces::borrow(threads);
  work(Matrix{view.logits, view.rows}, *workspaces);
  ThreadWorkspaces::give_back(std::move(workspaces), k, view.rows * view.logits.first.size);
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
  run(view, k, threads, [&](const Matrix& matrix, ThreadWorkspaces& workspaces) {
    children = stochastic_step(matrix, per_row(log_probs, view), per_row(gumbels, view), k,
                               temperature, seed, workspaces);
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
  run(view, k, threads, [&](const Matrix& matrix, ThreadWorkspaces& workspaces) {
    children = beam_step(matrix, per_row(log_probs, view), k, temperature, workspaces);
  });
  return py::make_tuple(column<std::int64_t>(children, &Child::row),
                        column<std::int64_t>(children, &Child::token),
                        column<double>(children, &Child::log_prob));
}

// An array of any shape, seen as the rows of its last axis.
class LastAxis {
 public:
  explicit LastAxis(const py::array& array) : rows(as_matrix(array)), array_(array) {}

  // A new array with k values in the place of each row.
  py::array new_results(int type_number, std::size_t k) const {
    auto results = py::reinterpret_steal<py::array>(
        array_.ndim() == 1 ? new_array(type_number, {k}) : new_array(type_number, {rows.rows, k}));
    if (array_.ndim() <= 2) return results;
    std::vector<py::ssize_t> shape(array_.shape(), array_.shape() + array_.ndim());
    shape.back() = k;
    return results.reshape(shape);
  }

  const LogitsView rows;

 private:
  static py::array as_matrix(py::array array) {
    require(array.ndim() > 0, "an array must have at least one dimension");
    if (array.ndim() == 2) return array;
    const py::ssize_t* last = array.shape() + array.ndim() - 1;
    return array.reshape(
        {std::reduce(array.shape(), last, py::ssize_t{1}, std::multiplies{}), *last});
  }

  const py::array& array_;
};

constexpr int kInt64 = py::dtype::num_of<std::int64_t>(), kFloat64 = py::dtype::num_of<double>();

py::tuple take_top_k(const py::array& values, std::size_t k, std::size_t threads) {
  const LastAxis axis(values);
  require(k <= axis.rows.logits.first.size, "k must be at most the length of a row");
  const bool is_bfloat16 = axis.rows.logits.first.dtype == DType::bfloat16;
  py::array indices = axis.new_results(kInt64, k);
  py::array best =
      axis.new_results(is_bfloat16 ? py::dtype::num_of<float>() : values.dtype().num(), k);
  run(axis.rows, k, threads, [&](const Matrix& matrix, ThreadWorkspaces& workspaces) {
    top_k(matrix, k, static_cast<std::int64_t*>(indices.mutable_data()), best.mutable_data(),
          workspaces);
  });
  return py::make_tuple(indices, best);
}

py::tuple take_gumbel_top_k(const py::array& logits, std::size_t k, double temperature,
                            std::uint64_t seed, std::size_t threads) {
  const LastAxis axis(logits);
  py::array indices = axis.new_results(kInt64, k), gumbels = axis.new_results(kFloat64, k);
  run(axis.rows, k, threads, [&](const Matrix& matrix, ThreadWorkspaces& workspaces) {
    gumbel_top_k(matrix, k, temperature, seed, static_cast<std::int64_t*>(indices.mutable_data()),
                 static_cast<double*>(gumbels.mutable_data()), workspaces);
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
