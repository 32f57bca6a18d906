#include "bindings/inputs.hpp"

namespace sbs {
namespace {

using Constraint = std::shared_ptr<const TrieView>;

Constraint trie_of(py::handle value) {
  return value.is_none() ? nullptr : value.cast<std::shared_ptr<TrieView>>();
}

PerInput<Constraint> tries(py::handle value, std::size_t count) {
  if (!py::isinstance<py::list>(value)) return trie_of(value);
  std::vector<Constraint> each;
  for (const py::handle item : value) each.push_back(trie_of(item));
  require(each.size() == count, "one constraint for each input");
  return PerInput<Constraint>(std::move(each));
}

std::shared_ptr<Penalties> make_penalties(double repetition, double presence, double frequency,
                                          std::uint32_t no_repeat_ngram,
                                          const DenseArray<std::uint32_t>& biased_tokens,
                                          const DenseArray<double>& biases,
                                          const DenseArray<std::uint32_t>& prompt_tokens,
                                          const DenseArray<std::int64_t>& prompt_starts) {
  require(biased_tokens.size() == biases.size(), "one bias for each token");
  if (prompt_starts.size() > 0) checked_starts(prompt_starts, prompt_tokens);
  return std::make_shared<Penalties>(Penalties{repetition, presence, frequency, no_repeat_ngram,
                                               vector_of(biased_tokens), vector_of(biases),
                                               vector_of(prompt_tokens), vector_of(prompt_starts)});
}

std::shared_ptr<const Penalties> penalties_of(py::handle value, std::size_t count) {
  if (value.is_none()) return nullptr;
  const auto penalties = value.cast<std::shared_ptr<Penalties>>();
  const std::size_t starts = penalties->prompt_starts.size();
  require(starts == 0 || starts == count + 1, "one prompt for each input");
  return penalties;
}

// Looking each name up in the dictionary would make and hash a string, a tenth of a small search.
class Keywords {
 public:
  explicit Keywords(const py::dict& given) {
    items_.reserve(given.size());
    for (const auto [name, value] : given) items_.emplace_back(PyUnicode_AsUTF8(name.ptr()), value);
  }

  // None if it is not there.
  py::handle operator[](std::string_view name) const {
    const auto item = std::ranges::find(items_, name, &Item::first);
    return item == items_.end() ? Py_None : item->second;
  }

 private:
  using Item = std::pair<std::string_view, py::handle>;
  std::vector<Item> items_;
};

Inputs make_inputs(const py::dict& keywords) {
  const Keywords given(keywords);
  const auto count = given["count"].cast<std::size_t>();
  const py::handle grammar_size = given["grammar_size"];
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
      .trie = tries(given["trie"], count),
      .grammar_size = grammar_size.is_none() ? 0 : per_input<std::uint32_t>(grammar_size, count),
      .conditioned = given["conditioned"].ptr() == Py_True,
      .penalties = penalties_of(given["penalties"], count),
      .end_tokens = given["end_tokens"].cast<std::vector<std::uint32_t>>(),
      .stop_sequences = trie_of(given["stop_sequences"]),
      .has_stop_function = given["has_stop_function"].ptr() == Py_True,
      .mask_below = given["mask_below"].cast<std::optional<double>>(),
      .record_tree = given["record_tree"].cast<bool>(),
      .threads = given["threads"].cast<std::size_t>(),
  });
}

}  // namespace

void bind_inputs(py::module_& module) {
  bind_class<Penalties, std::shared_ptr<Penalties>>(module, "Penalties")
      .def(py::init(&make_penalties), "repetition"_a, "presence"_a, "frequency"_a,
           "no_repeat_ngram"_a, "biased_tokens"_a, "biases"_a, "prompt_tokens"_a,
           "prompt_starts"_a);
  bind_class<Inputs>(module, "Inputs")
      .def(py::init(&make_inputs))
      .def_property_readonly("longest", &Inputs::longest);
}

}  // namespace sbs
