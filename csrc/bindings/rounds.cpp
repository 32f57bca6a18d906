#include "batch/rounds.hpp"

#include "bindings/inputs.hpp"
#include "bindings/results.hpp"
#include "tree/identity.hpp"

namespace sbs {
namespace {

Rounds::Counts counts(const Rounds& rounds, py::handle value) {
  return per_input<std::uint64_t>(value, rounds.trees().size());
}

const DrawnTree& tree_of(const Rounds& rounds, std::size_t input) {
  require(input < rounds.trees().size(), "no such input");
  return rounds.trees()[input];
}

const Leaf& leaf_of(const DrawnTree& tree, std::size_t draw) {
  require(draw < tree.leaves().size(), "no such draw");
  return tree.leaves()[draw];
}

py::array_t<std::int64_t> tokens_of(const DrawnTree& tree, const Leaf& leaf) {
  auto tokens = new_array<std::int64_t>(leaf.length);
  Walker([out = tokens.mutable_data()](std::size_t place, const Node& node) {
    out[place] = node.token;
  }).add(tree.history(), leaf.path(), 0);
  return tokens;
}

// These give None for a dead end.
py::object sequence(const Rounds& rounds, std::size_t draw, std::size_t input) {
  const DrawnTree& tree = tree_of(rounds, input);
  const Leaf& leaf = leaf_of(tree, draw);
  if (leaf.status == Status::dead_end) return py::none();
  return tokens_of(tree, leaf);
}

py::object describe_leaf(const Rounds& rounds, std::size_t draw) {
  const Leaf& leaf = leaf_of(tree_of(rounds, 0), draw);
  if (leaf.status == Status::dead_end) return py::none();
  const auto tokens = tokens_of(tree_of(rounds, 0), leaf);
  return py::dict("id"_a = id_of(std::span(tokens.data(), leaf.length)),
                  "log_prob"_a = leaf.log_prob, "gumbel"_a = leaf.score);
}

py::array_t<double> masses_after(const Rounds& rounds, py::handle draws) {
  const Rounds::Counts given = counts(rounds, draws);
  auto masses = new_array<double>(rounds.trees().size());
  for (std::size_t i = 0; i < rounds.trees().size(); ++i) {
    masses.mutable_data()[i] = rounds.trees()[i].mass_after(given[i]);
  }
  return masses;
}

std::vector<std::size_t> changed_inputs(const Rounds& rounds) {
  std::vector<std::size_t> inputs;
  for (std::size_t i = 0; i < rounds.trees().size(); ++i) {
    if (rounds.trees()[i].has_changed_model()) inputs.push_back(i);
  }
  return inputs;
}

py::dict store(const Rounds& rounds) {
  StoredDraws draws;
  for (const DrawnTree& tree : rounds.trees()) tree.store(draws);
  py::dict columns;
  draws.for_columns(
      [&](const char* name, auto& column) { columns[name] = array_of(std::exchange(column, {})); });
  return columns;
}

std::unique_ptr<Rounds> restore(Inputs inputs, const py::dict& columns) {
  StoredDraws draws;
  draws.for_columns([&]<class T>(const char* name, std::vector<T>& column) {
    const py::object given = columns[name];
    require(py::isinstance<py::array_t<T>>(given), "a column has the wrong dtype");
    column = vector_of(DenseArray<T>(given));
  });
  return std::make_unique<Rounds>(std::move(inputs), draws);
}

}  // namespace

void bind_rounds(py::module_& module) {
  module.attr("NOISE_VERSION") = kNoiseVersion;
  bind_class<Rounds>(module, "Rounds")
      .def(py::init<Inputs>(), "inputs"_a)
      .def_static("restore", &restore, "inputs"_a, "columns"_a)
      .def("store", &store)
      .def(
          "start_round",
          [](Rounds& rounds, py::handle wanted, std::uint32_t largest) {
            return rounds.start_round(counts(rounds, wanted), largest);
          },
          "wanted"_a, "largest"_a)
      .def("absorb_round", &Rounds::absorb_round)
      .def(
          "results",
          [](const Rounds& rounds, py::handle begin, py::handle end) {
            return export_results(rounds.outcomes(counts(rounds, begin), counts(rounds, end)));
          },
          "begin"_a, "end"_a)
      .def(
          "results_of",
          [](const Rounds& rounds, const Rounds::Lists& draws, py::handle end) {
            std::vector<Leaf> room;
            return export_results(rounds.outcomes(draws, counts(rounds, end), room));
          },
          "draws"_a, "end"_a)
      .def(
          "has_more_than",
          [](const Rounds& rounds, py::handle draws) {
            return rounds.has_more_than(counts(rounds, draws));
          },
          "draws"_a)
      .def("changed_inputs", &changed_inputs)
      .def("masses_after", &masses_after, "draws"_a)
      .def(
          "found",
          [](const Rounds& rounds, std::size_t input) {
            return tree_of(rounds, input).leaves().size();
          },
          "input"_a = 0)
      .def("leaf", &describe_leaf, "draw"_a)
      .def("sequence", &sequence, "draw"_a, "input"_a = 0);
}

}  // namespace sbs
