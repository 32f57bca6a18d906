// Views NumPy arrays as logits, and keeps them alive.
#pragma once

#include "bindings/bindings.hpp"
#include "constraints/logits.hpp"

namespace sbs {

class LogitsView {
 public:
  // `source` is a 2-D array, or a list of 1-D arrays.
  explicit LogitsView(py::handle source) {
    if (py::isinstance<py::list>(source)) {
      view_list(py::reinterpret_borrow<py::list>(source));
    } else {
      py::array matrix = readable(source, 2);
      logits = {last_axis(matrix), matrix.strides(0)};
      rows = matrix.shape(0);
      matrix_ = std::move(matrix);
    }
    require(rows <= kMaxRows, "logits have at most 2**31 - 1 rows");
  }

  Logits logits;
  std::size_t rows = 0;

 private:
  static DType dtype_of(const py::array& array) {
    const py::dtype dtype = array.dtype();
    const std::size_t size = dtype.itemsize();
    // NumPy has no bfloat16, so the Python layer passes it as two opaque bytes.
    if (dtype.kind() == 'V' && size == 2) return DType::bfloat16;
    if (dtype.kind() != 'f' || size < 2 || size > 8)
      throw py::type_error("logits must be floating-point");
    return size == 2 ? DType::float16 : size == 4 ? DType::float32 : DType::float64;
  }

  // The array itself, or a copy if a row's values are not adjacent and aligned.
  static py::array readable(py::handle source, py::ssize_t dimensions) {
    if (!py::isinstance<py::array>(source)) throw py::type_error("logits must be an array");
    const auto array = py::reinterpret_borrow<py::array>(source);
    require(array.ndim() == dimensions, "logits have the wrong number of dimensions");
    const py::ssize_t last = dimensions - 1, item = item_size(dtype_of(array));
    require(static_cast<std::size_t>(array.shape(last)) <= kMaxColumns,
            "a row of logits has at most 2**31 - 1 values");
    const bool adjacent = array.shape(last) <= 1 || array.strides(last) == item;
    const bool aligned =
        (reinterpret_cast<std::uintptr_t>(array.data()) | array.strides(0)) % item == 0;
    if (adjacent && aligned) return array;
    return py::module_::import("numpy").attr("array")(array, py::arg("order") = "C");
  }

  static Values last_axis(const py::array& array) {
    return {array.data(), static_cast<std::size_t>(array.shape(array.ndim() - 1)), dtype_of(array)};
  }

  void view_list(const py::list& list) {
    std::size_t total = 0;
    for (py::handle item : list) {
      ragged_.push_back(last_axis(arrays_.emplace_back(readable(item, 1))));
      total += ragged_.back().size;
    }
    rows = ragged_.size();
    logits = {.first = {nullptr, rows ? total / rows : 0, DType::float32},
              .ragged = ragged_.data()};
  }

  py::object matrix_;
  std::vector<py::array> arrays_;
  std::vector<Values> ragged_;
};

}  // namespace sbs
