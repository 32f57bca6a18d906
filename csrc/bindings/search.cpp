// The Python layer lets one thread at a time use a search.
#include "batch/search.hpp"

#include "bindings/logits_view.hpp"
#include "bindings/results.hpp"

namespace sbs {
namespace {

// The columns last, inputs, parents and parents again; or None when the search is done.
py::object describe_rows(Search& search) {
  if (search.done()) return py::none();
  const Rows& rows = search.rows();
  auto columns = new_array<std::int64_t>(4, rows.size());
  std::int64_t* out = columns.mutable_data();
  for (const auto* column : {&rows.last, &rows.inputs, &rows.parents, &rows.parents}) {
    out = std::ranges::copy(*column, out).out;
  }
  return columns;
}

py::array_t<std::int64_t> tokens(Search& search) {
  require(!search.done(), "the search is done");
  auto tokens = new_array<std::int64_t>(search.rows().size(), search.depth());
  search.write_tokens(tokens.mutable_data());
  return tokens;
}

py::array_t<std::int64_t> ids(Search& search) {
  require(!search.done(), "the search is done");
  const std::span<const std::int64_t> ids = search.ids();
  return py::array_t<std::int64_t>(ids.size(), ids.data());
}

void ask(py::handle stop, const Candidates& candidates, bool* stops) {
  const auto [count, length, tokens, inputs] = candidates;
  auto token_array = new_array<std::int64_t>(count, length),
       input_array = new_array<std::int64_t>(count);
  std::copy_n(tokens, count * length, token_array.mutable_data());
  std::copy_n(inputs, count, input_array.mutable_data());
  const auto answers = stop(token_array, input_array).cast<DenseArray<std::uint8_t>>();
  require(static_cast<std::size_t>(answers.size()) == count, "one answer for each candidate");
  std::copy_n(answers.data(), count, stops);
}

py::object advance(Search& search, py::handle logits, const std::optional<DenseArray<bool>>& done,
                   py::handle bitmasks, py::handle stop) {
  LogitsView view(logits);
  require(view.rows == search.rows().size(), "logits must have one row for each beam");
  std::vector<std::uint8_t> flags;  // a copy, since the merge reads each more than once
  if (done) {
    require(static_cast<std::size_t>(done->size()) == view.rows, "one done flag for each row");
    const auto* given = reinterpret_cast<const std::uint8_t*>(done->data());
    flags.assign(given, given + view.rows);
    view.logits.done = flags.data();
  }
  if (const std::size_t bits = search.inputs().grammar_size(); bits > 0) {
    using Words = py::array_t<std::int32_t, py::array::c_style>;
    require(Words::check_(bitmasks), "a grammar needs its bitmasks");
    const auto words = py::reinterpret_borrow<Words>(bitmasks);
    view.logits.bitmasks = reinterpret_cast<const std::uint32_t*>(words.data());
    view.logits.bitmask_words = divide_up(bits, 32);
    require(static_cast<std::size_t>(words.size()) >= view.rows * view.logits.bitmask_words,
            "one bitmask for each row");
  }
  {
    // At depth 0 the work lies in the k children rather than in the one row.
    const double children = search.depth() == 0 && view.rows > 0 ? search.inputs()[0].k : 0;
    CoreCall call(view.rows * (row_nanoseconds(view.logits.first.size) + 60 * children));
    const auto consult = [&](const Candidates& candidates, bool* stops) {
      call.with_gil([&] { ask(stop, candidates, stops); });
    };
    search.advance(view.logits, stop.is_none() ? StopFunction() : StopFunction(consult));
  }
  return describe_rows(search);
}

void run_natively(Search& search, const sbs_native_step& step,
                  const std::optional<DenseArray<std::uint8_t>>& state) {
  require(search.inputs().grammar_size() == 0, "a native step has no bitmasks");
  NativeRun run{step};
  if (state) {
    require(
        state->ndim() == 2 && static_cast<std::size_t>(state->shape(0)) == search.inputs().size(),
        "one row of state for each input");
    run.states = reinterpret_cast<const std::byte*>(state->data());
    run.state_size = state->shape(1);
  }
  {
    CoreCall call;
    run.interrupted = [&] { return call.interrupted(); };
    if (search.run_natively(run)) return;
  }
  throw py::error_already_set();
}

py::list explored(const Search& search) {
  require(search.done() && search.inputs().records_tree(), "the search has no record");
  py::list trees;
  for (const auto& group : search.groups()) {
    for (const Explored& tree : explored_by(*group)) trees.append(export_explored(tree));
  }
  return trees;
}

py::dict path_counts(const Search& search) {
  const PathCounts counts = search.path_counts();
  py::dict named;
  named["merge"] = counts.merge;
  named["short_row_sampler"] = counts.short_row_sampler;
  named["first_child_sampler"] = counts.first_child_sampler;
  named["short_row_selector"] = counts.short_row_selector;
  return named;
}

}  // namespace

void bind_search(py::module_& module) {
  using Stopping = BeamSearchGroup::Stopping;
  py::enum_<Stopping>(module, "Stopping")
      .value("at_once", Stopping::at_once)
      .value("when_behind", Stopping::when_behind)
      .value("when_hopeless", Stopping::when_hopeless);
  bind_class<Search, std::shared_ptr<Search>>(module, "Search")
      .def_static("stochastic", &Search::stochastic, "inputs"_a)
      .def_static(
          "beam_search",
          [](const Inputs& inputs, double length_penalty, bool normalize, bool penalizes_logits,
             Stopping stopping) {
            return Search::beam_search(inputs,
                                       {length_penalty, {normalize, penalizes_logits}, stopping});
          },
          "inputs"_a, "length_penalty"_a, "normalize"_a, "penalizes_logits"_a, "stopping"_a)
      .def("depth", &Search::depth)
      .def("version", &Search::version)
      .def("rows", &describe_rows)
      .def("tokens", &tokens)
      .def("ids", &ids)
      .def(
          "advance",
          [](Search& search, py::handle logits, const std::optional<DenseArray<bool>>& done) {
            return advance(search, logits, done, Py_None, Py_None);
          },
          "logits"_a, "done"_a)
      .def("advance_with", &advance, "logits"_a, "done"_a, "bitmasks"_a, "stop"_a)
      .def("cut_off", &Search::cut_off)
      .def("run_natively", &run_natively, "step"_a, "state"_a)
      .def("dismiss_threads", &Search::dismiss_threads)
      .def("results", [](const Search& search) { return export_results(search.outcomes()); })
      .def("path_counts", &path_counts)
      .def("explored", &explored);
}

}  // namespace sbs
