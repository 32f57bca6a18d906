// New arrays through NumPy's own API, in half the time of pybind11's constructors.
#pragma once

#include <pybind11/numpy.h>

#include <initializer_list>

namespace sbs {

// Call it once, before `new_array`.
void import_numpy();

pybind11::handle new_array(int type_number, std::initializer_list<std::size_t> shape);

template <class T, class... Sizes>
pybind11::array_t<T> new_array(Sizes... shape) {
  return pybind11::reinterpret_steal<pybind11::array_t<T>>(
      new_array(pybind11::dtype::num_of<T>(), {static_cast<std::size_t>(shape)...}));
}

}  // namespace sbs
