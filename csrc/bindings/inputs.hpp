// Options that come as one value, or as an array with one for each input.
#pragma once

#include "batch/inputs.hpp"
#include "bindings/bindings.hpp"

namespace sbs {

template <class T>
PerInput<T> per_input(py::handle value, std::size_t count) {
  if (PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr())) return value.cast<T>();
  const auto each = value.cast<DenseArray<T>>();
  require(static_cast<std::size_t>(each.size()) == count, "one value for each input");
  if (count == 1) return *each.data();
  return PerInput<T>(std::vector<T>(each.data(), each.data() + count));
}

}  // namespace sbs
