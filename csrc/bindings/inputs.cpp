#include "bindings/inputs.hpp"

namespace sbs {
namespace {

using Constraint = std::shared_ptr<const TrieView>;

Constraint trie_of(py::handle value) {
  return value.is_none() ? nullptr : value.cast<std::shared_ptr<TrieView>>();
}

PerInput<Constraint> constraints(py::handle value, std::size_t count) {
  if (!py::isinstance<py::list>(value)) return trie_of(value);
  std::vector<Constraint> each;
  for (const py::handle item : value) each.push_back(trie_of(item));
  require(each.size() == count, "one constraint for each input");
  return PerInput<Constraint>(std::move(each));
}

// Looking each name up in the dictionary would make and hash a string, a tenth of a small search.
class Keywords {
 public:
  explicit Keywords(const py::kwargs& given) {
    items_.reserve(given.size());
    for (const auto [name, value] : given) items_.emplace_back(PyUnicode_AsUTF8(name.ptr()), value);
  }

  py::handle operator[](std::string_view name) const {
    const auto item = std::ranges::find(items_, name, &Item::first);
    if (item == items_.end()) throw py::key_error(std::string(name));
    return item->second;
  }

 private:
  using Item = std::pair<std::string_view, py::handle>;
  std::vector<Item> items_;
};

Inputs make_inputs(const py::kwargs& keywords) {
  const Keywords given(keywords);
  const auto count = given["count"].cast<std::size_t>();
  return Inputs({
      .count = count,
      .k = per_input<std::uint32_t>(given["k"], count),
      .max_length = per_input<std::uint32_t>(given["max_length"], count),
      .min_length = per_input<std::uint32_t>(given["min_length"], count),
      .start_token = per_input<std::int32_t>(given["start_token"], count),
      .seed = per_input<std::uint64_t>(given["seed"], count),
      .temperature = per_input<double>(given["temperature"], count),
      .top_p = per_input<double>(given["top_p"], count),
      .min_p = per_input<double>(given["min_p"], count),
      .top_k = per_input<std::uint64_t>(given["top_k"], count),
      .constraint = constraints(given["constraint"], count),
      .end_tokens = given["end_tokens"].cast<std::vector<std::uint32_t>>(),
      .stop_sequences = trie_of(given["stop_sequences"]),
      .has_stop_function = given["has_stop_function"].cast<bool>(),
      .mask_below = given["mask_below"].cast<std::optional<double>>(),
      .record_tree = given["record_tree"].cast<bool>(),
      .threads = given["threads"].cast<std::size_t>(),
  });
}

}  // namespace

void bind_inputs(py::module_& module) {
  bind_class<Inputs>(module, "Inputs")
      .def(py::init(&make_inputs))
      .def_property_readonly("longest", &Inputs::longest);
}

}  // namespace sbs
