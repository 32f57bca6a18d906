// The caller runs one call of an attention at a time.
#include "model/attention.hpp"

#include "bindings/bindings.hpp"

namespace sbs {
namespace {

// A plan with the slots that it reads.
struct HeldPlan {
  AttentionPlan plan;
  py::object attention;
  py::tuple rows, sources;
};

std::unique_ptr<Attention> make_attention(std::size_t query_heads, std::size_t key_heads,
                                          std::size_t head_size, std::vector<float> scales,
                                          std::vector<std::uint32_t> windows,
                                          std::vector<float> frequencies, std::vector<float> bias,
                                          bool kv_bfloat16, std::size_t threads) {
  return std::make_unique<Attention>(
      Attention::Options{query_heads, key_heads, head_size, std::move(scales), std::move(windows),
                         std::move(frequencies), std::move(bias),
                         kv_bfloat16 ? DType::bfloat16 : DType::float32, threads});
}

HeldPlan make_plan(const py::object& self, const py::list& rows,
                   const std::optional<py::list>& sources) {
  const py::tuple own(rows), read = sources ? py::tuple(*sources) : py::tuple();
  require(!sources || read.size() == own.size(), "one source for each part");
  std::vector<AttentionPlan::Part> parts;
  for (std::size_t i = 0; i < own.size(); ++i) {
    parts.push_back(
        {own[i].cast<const KvSlots*>(), sources ? &read[i].cast<const KvSlots&>() : nullptr});
  }
  return {self.cast<const Attention&>().plan(parts), self, own, read};
}

Attention::Matrix view(const DenseArray<float>& matrix, std::size_t first_column) {
  require(matrix.ndim() == 2 && first_column <= static_cast<std::size_t>(matrix.shape(1)),
          "the matrix has no such column");
  const std::size_t rows = matrix.shape(0), columns = matrix.shape(1);
  return {matrix.data() + first_column, rows, columns - first_column, columns};
}

void store_keys_and_values(Attention& self, std::size_t layer, const HeldPlan& held,
                           const DenseArray<float>& matrix, std::size_t first_column) {
  const Attention::Matrix keys_and_values = view(matrix, first_column);
  const CoreCall call(0);
  self.store(layer, held.plan, keys_and_values);
}

py::array_t<float> attend(Attention& self, std::size_t layer, const HeldPlan& held,
                          const DenseArray<float>& matrix) {
  const Attention::Matrix queries = view(matrix, 0);
  py::array_t<float> mixed({queries.rows, self.options().query_heads * self.options().head_size});
  float* out = mixed.mutable_data();
  const CoreCall call(self.nanoseconds(held.plan));
  self.attend(layer, held.plan, queries, out);
  return mixed;
}

py::array_t<std::int64_t> positions(const HeldPlan& held) {
  py::array_t<std::int64_t> values(held.plan.rows.size());
  std::ranges::transform(held.plan.rows, values.mutable_data(), &AttentionPlan::Row::position);
  return values;
}

}  // namespace

void bind_attention(py::module_& module) {
  bind_class<KvSlots>(module, "KvSlots")
      .def("__len__", [](const KvSlots& self) { return self.list().size(); })
      .def("chain", &KvSlots::chain, "count"_a)
      .def("ancestor", &KvSlots::ancestor, "position"_a)
      .def("slice", &KvSlots::slice, "begin"_a, "end"_a)
      .def(
          "children",
          [](const KvSlots& self, const DenseArray<std::int64_t>& places) {
            return self.children({places.data(), static_cast<std::size_t>(places.size())});
          },
          "places"_a);
  bind_class<HeldPlan>(module, "AttentionPlan").def("positions", positions);
  bind_class<Attention>(module, "Attention")
      .def(py::init(&make_attention), py::kw_only(), "query_heads"_a, "key_heads"_a, "head_size"_a,
           "scales"_a, "windows"_a, "frequencies"_a, "bias"_a, "kv_bfloat16"_a, "threads"_a)
      .def("no_slots", &Attention::no_slots)
      .def("plan", make_plan, "rows"_a, "sources"_a = py::none())
      .def("store", store_keys_and_values, "layer"_a, "plan"_a, "matrix"_a, "first_column"_a)
      .def("attend", attend, "layer"_a, "plan"_a, "matrix"_a)
      .def_property_readonly("slot_bytes",
                             [](const Attention& self) { return self.pool().slot_bytes(); })
      .def_property_readonly("slots_in_use",
                             [](const Attention& self) { return self.pool().in_use(); });
}

}  // namespace sbs
