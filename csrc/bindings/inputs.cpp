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
  Options options{
      .count = count,
      .trie = tries(given["trie"], count),
      .conditioned = given["conditioned"].ptr() == Py_True,
      .penalties = penalties_of(given["penalties"], count),
      .end_tokens = given["eos"].cast<std::vector<std::uint32_t>>(),
      .stop_sequences = trie_of(given["stop_sequences"]),
      .has_stop_function = given["has_stop_function"].ptr() == Py_True,
      .mask_below = given["mask_below"].cast<std::optional<double>>(),
      .record_tree = given["record_tree"].ptr() == Py_True,
      .threads = given["threads"].cast<std::size_t>(),
  };
  // An option that this kind of search lacks keeps its default.
  const auto read = [&]<class T>(std::string_view name, PerInput<T>& option) {
    if (const py::handle value = given[name]; !value.is_none()) option = per_input<T>(value, count);
  };
  read("k", options.k);
  read("max_length", options.max_length);
  read("min_length", options.min_length);
  read("bos", options.start_token);
  read("seed", options.seed);
  read("temperature", options.temperature);
  read("top_k", options.top_k);
  read("top_p", options.top_p);
  read("min_p", options.min_p);
  read("grammar_size", options.grammar_size);
  return Inputs(options);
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
