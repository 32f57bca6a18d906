#include "bindings/bindings.hpp"
#include "model/dispatch.hpp"

PYBIND11_MODULE(_model, module, pybind11::mod_gil_not_used()) {
  using namespace sbs;
  // Following _core keeps the two alike even if SBS_FAST_SIMD changes between their imports.
  choose_model_kernels(
      py::module_::import("sbs_fast._core").attr("SIMD_SETTING").cast<std::string>());

  module.def("instruction_set", [] { return model_kernels().name; });
  module.def("int8_instruction_set", [] { return chosen_int8_matmul->name; });
  bind_transformer(module);
}
