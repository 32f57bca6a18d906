// What the binding files share. The Python layer checks arguments and words the errors; the checks
// here only keep memory safe.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <span>
#include <stdexcept>

#include "bindings/arrays.hpp"
#include "bindings/core_call.hpp"

namespace sbs {

namespace py = pybind11;
using namespace py::literals;

template <class T>
using DenseArray = py::array_t<T, py::array::c_style | py::array::forcecast>;
using Starts = DenseArray<std::int64_t>;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class T>
std::span<const T> span_of(const DenseArray<T>& array) {
  return {array.data(), static_cast<std::size_t>(array.size())};
}

template <class T>
std::vector<T> vector_of(const DenseArray<T>& array) {
  return {array.data(), array.data() + array.size()};
}

template <class T>
py::array_t<T> array_of(const std::vector<T>& values) {
  auto array = new_array<T>(values.size());
  std::ranges::copy(values, array.mutable_data());
  return array;
}

// Sequence i is values[starts[i]] up to values[starts[i + 1]].
inline std::span<const std::int64_t> checked_starts(const DenseArray<std::int64_t>& array,
                                                    const py::array& values) {
  const std::span starts = span_of(array);
  require(!starts.empty() && starts.front() >= 0 && starts.back() <= values.size() &&
              std::ranges::is_sorted(starts),
          "the starts do not fit the values");
  return starts;
}

// A class that refuses to be pickled. Left to itself, pickle's oldest protocol would abort.
template <class... Types>
py::class_<Types...> bind_class(py::module_& module, const char* name) {
  return py::class_<Types...>(module, name).def("__reduce_ex__", [](py::handle, py::handle) {
    throw py::type_error(
        "a search in progress, a sampler, a NativeStep or a loaded model cannot be pickled");
  });
}

// These run once, at import, so they need not be optimised for speed.
[[gnu::cold]] void bind_adaptive_rounds(py::module_&);
[[gnu::cold]] void bind_estimates(py::module_&);
[[gnu::cold]] void bind_flat(py::module_&);
[[gnu::cold]] void bind_inputs(py::module_&);
[[gnu::cold]] void bind_native_step(py::module_&);
[[gnu::cold]] void bind_randomizer(py::module_&);
[[gnu::cold]] void bind_results(py::module_&);
[[gnu::cold]] void bind_rounds(py::module_&);
[[gnu::cold]] void bind_search(py::module_&);
[[gnu::cold]] void bind_transformer(py::module_&);
[[gnu::cold]] void bind_trie(py::module_&);

}  // namespace sbs
