#include "bindings/arrays.hpp"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

namespace sbs {

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw pybind11::error_already_set();
}

pybind11::handle new_array(int type_number, std::initializer_list<std::size_t> shape) {
  PyObject* array =
      PyArray_SimpleNew(static_cast<int>(shape.size()),
                        reinterpret_cast<const npy_intp*>(shape.begin()), type_number);
  if (!array) throw pybind11::error_already_set();
  return array;
}

}  // namespace sbs
