#include "batch/native.hpp"
#include "bindings/bindings.hpp"

namespace sbs {
namespace {

sbs_native_step from_addresses(std::uintptr_t function, std::uintptr_t context,
                               std::int64_t vocab_size, std::uint32_t dtype, bool needs_tokens) {
  const sbs_native_step step{SBS_NATIVE_STEP_VERSION,
                             dtype,
                             needs_tokens,
                             vocab_size,
                             reinterpret_cast<sbs_step_function>(function),
                             reinterpret_cast<void*>(context)};
  check_native_step(step);
  return step;
}

sbs_native_step from_capsule(const py::capsule& capsule) {
  require(PyCapsule_IsValid(capsule.ptr(), SBS_NATIVE_STEP_CAPSULE),
          "the capsule must be named " SBS_NATIVE_STEP_CAPSULE);
  const auto& step = *capsule.get_pointer<const sbs_native_step>();
  check_native_step(step);  // before copying, since another version may have another size
  return step;
}

void translate_error(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const NativeStepError& error) {
    PyErr_Format(PyExc_RuntimeError, "%s", error.what());  // replaces bytes that are not UTF-8
  }
}

}  // namespace

void bind_native_step(py::module_& module) {
  bind_class<sbs_native_step>(module, "NativeStep")
      .def(py::init(&from_addresses))
      .def(py::init(&from_capsule));
  module.def("fail_running_step", [](py::handle error) {
    py::set_error(py::type::handle_of(error), error);
    return fail_running_step(std::make_exception_ptr(py::error_already_set()));
  });
  py::register_local_exception_translator(translate_error);
}

}  // namespace sbs
