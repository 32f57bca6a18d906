#include "tree/randomizer.hpp"

#include <pybind11/critical_section.h>

#include "bindings/bindings.hpp"

namespace sbs {
namespace {

using Fork = Randomizer::Fork;

// The method, for one thread at a time even where there is no GIL.
template <auto kMethod, class... Arguments>
auto exclusively(py::handle self, Arguments... arguments) {
  Randomizer& randomizer = self.cast<Randomizer&>();
  const py::scoped_critical_section section(self);
  return std::invoke(kMethod, randomizer, arguments...);
}

void set_probabilities(Randomizer& randomizer, py::handle given) {
  if (PyList_CheckExact(given.ptr())) {  // NumPy would take longer over it than a whole choice
    std::vector<double> values;
    values.reserve(py::len(given));
    for (const py::handle item : given) {
      values.push_back(PyFloat_AsDouble(item.ptr()));
      if (values.back() == -1 && PyErr_Occurred()) throw py::error_already_set();
    }
    return randomizer.set_probabilities(values);
  }
  const auto array = given.cast<DenseArray<double>>();
  require(array.ndim() == 1, "probabilities must have one dimension");
  randomizer.set_probabilities(span_of(array));
}

std::uint32_t choose(Randomizer& randomizer, py::handle probabilities) {
  const CoreCall call(0);
  if (!probabilities.is_none() && randomizer.needs_probabilities())
    set_probabilities(randomizer, probabilities);
  return randomizer.choose();
}

double complete(Randomizer& randomizer) {
  const CoreCall call(0);
  return randomizer.complete();
}

template <class T>
py::bytes bytes_of(const Column<T>& values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T)};
}

template <class T>
Column<T> from_bytes(std::string_view bytes) {
  Column<T> values;
  values.resize(bytes.size() / sizeof(T));
  std::copy_n(bytes.data(), values.size() * sizeof(T), reinterpret_cast<char*>(values.begin()));
  return values;
}

py::tuple get_state(const Randomizer& randomizer) {
  const auto& [seed, choices, sequences, log_share, drawn, current, forks, log_left] =
      randomizer.state();
  return py::make_tuple(seed, choices, sequences, log_share, drawn, current, bytes_of(forks),
                        bytes_of(log_left));
}

std::unique_ptr<Randomizer> from_state(std::uint64_t seed, std::uint64_t choices,
                                       std::uint64_t sequences, double log_share, double drawn,
                                       NodeId current, std::string_view forks,
                                       std::string_view log_left) {
  return std::make_unique<Randomizer>(Randomizer::State{seed, choices, sequences, log_share, drawn,
                                                        current, from_bytes<Fork>(forks),
                                                        from_bytes<double>(log_left)});
}

}  // namespace

void bind_randomizer(py::module_& module) {
  bind_class<Randomizer>(module, "Randomizer")
      .def(py::init([](std::uint64_t seed) {
             return std::make_unique<Randomizer>(Randomizer::State{seed});
           }),
           "seed"_a)
      .def_static("from_state", &from_state)
      .def("state", exclusively<get_state>)
      .def("choose", exclusively<choose, py::handle>)
      .def("complete", exclusively<complete>)
      .def("is_exhausted", &Randomizer::is_exhausted)
      .def("needs_probabilities", exclusively<&Randomizer::needs_probabilities>)
      .def("sequences", [](const Randomizer& self) { return self.state().sequences; })
      .def("drawn", [](const Randomizer& self) { return self.state().drawn; });
}

}  // namespace sbs
