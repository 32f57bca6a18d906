// Turns what a batch has found into NumPy arrays, by name.
#pragma once

#include "batch/results.hpp"
#include "bindings/bindings.hpp"

namespace sbs {

py::dict export_results(std::span<const Outcome>);
py::dict export_explored(const Explored&);

}  // namespace sbs
