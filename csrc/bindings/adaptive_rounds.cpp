#include "batch/adaptive_rounds.hpp"

#include "bindings/bindings.hpp"

namespace sbs {
namespace {

std::shared_ptr<Search> start_round(AdaptiveRounds& rounds, const Inputs& inputs,
                                    const DenseArray<std::uint32_t>& tokens, const Starts& bounds) {
  const auto starts = checked_starts(bounds, tokens);
  std::vector<AdaptiveRounds::Tokens> prefixes;
  for (std::size_t i = 0; i + 1 < starts.size(); ++i) {
    prefixes.emplace_back(tokens.data() + starts[i], tokens.data() + starts[i + 1]);
  }
  return rounds.start_round(inputs, std::move(prefixes));
}

void reinforce(AdaptiveRounds& rounds, const Starts& starts, const Starts& token_starts,
               const DenseArray<std::int32_t>& tokens, const DenseArray<double>& advantages) {
  require(static_cast<std::size_t>(starts.size()) == rounds.size() + 1 &&
              token_starts.size() == advantages.size() + 1,
          "one advantage for each sequence of each input");
  rounds.reinforce(checked_starts(starts, advantages), checked_starts(token_starts, tokens),
                   tokens.data(), advantages.data());
}

}  // namespace

void bind_adaptive_rounds(py::module_& module) {
  bind_class<AdaptiveRounds>(module, "AdaptiveRounds")
      .def(py::init<std::size_t>(), "inputs"_a)
      .def("start_round", &start_round, "inputs"_a, "prefix_tokens"_a, "prefix_starts"_a)
      .def("absorb_round", &AdaptiveRounds::absorb_round)
      .def("reinforce", &reinforce, "starts"_a, "token_starts"_a, "tokens"_a, "advantages"_a)
      .def("is_exhausted", &AdaptiveRounds::is_exhausted);
}

}  // namespace sbs
