#include "flat/estimates.hpp"

#include "bindings/bindings.hpp"
#include "flat/replacement.hpp"

namespace sbs {
namespace {

using Doubles = DenseArray<double>;
using Output = py::array_t<double, py::array::c_style>;

void average(const Starts& starts, const Doubles& log_probs, const Starts& dead_end_starts,
             const Doubles& dead_end_log_probs, const Doubles& thresholds,
             const std::optional<Doubles>& values, Output weights, std::optional<Output> crossed) {
  const py::ssize_t size = log_probs.size();
  require(starts.size() == thresholds.size() + 1 && dead_end_starts.size() == starts.size() &&
              weights.size() == size &&
              (!values || (values->size() == size && crossed && crossed->size() == size)),
          "the columns do not fit one another");
  const Draws draws{checked_starts(starts, log_probs),
                    checked_starts(dead_end_starts, dead_end_log_probs),
                    log_probs.data(),
                    dead_end_log_probs.data(),
                    thresholds.data(),
                    values ? values->data() : nullptr};
  double* const own = weights.mutable_data();
  double* const others = values ? crossed->mutable_data() : nullptr;
  const CoreCall call(60.0 * size);
  average_over_thresholds(draws, own, others);
}

py::array_t<std::int64_t> with_replacement(const Starts& given_starts, const Doubles& log_probs,
                                           const DenseArray<std::uint64_t>& seeds, std::size_t n) {
  const std::span starts = checked_starts(given_starts, log_probs);
  const std::size_t inputs = seeds.size();
  require(
      starts.size() == inputs + 1 && (n == 0 || std::ranges::adjacent_find(starts) == starts.end()),
      "each input needs a seed and a sequence");
  auto indices = new_array<std::int64_t>(inputs * n);
  const std::span out(indices.mutable_data(), inputs * n);
  {
    const CoreCall call(20.0 * out.size());
    for (std::size_t i = 0; i < inputs; ++i) {
      draw_with_replacement(span_of(log_probs).subspan(starts[i], starts[i + 1] - starts[i]),
                            seeds.data()[i], out.subspan(i * n, n));
    }
  }
  return indices;
}

}  // namespace

void bind_estimates(py::module_& module) {
  module.def("with_replacement", &with_replacement, "starts"_a, "log_probs"_a, "seeds"_a, "n"_a);
  module.def("average_over_thresholds", &average, "starts"_a, "log_probs"_a, "dead_end_starts"_a,
             "dead_end_log_probs"_a, "thresholds"_a, "values"_a, "weights"_a.noconvert(),
             "crossed"_a.noconvert());
}

}  // namespace sbs
