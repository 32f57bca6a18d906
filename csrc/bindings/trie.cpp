#include "bindings/bindings.hpp"
#include "constraints/trie_view.hpp"

namespace sbs {
namespace {

using Numbers = DenseArray<std::int64_t>;

TrieView build(const DenseArray<std::uint32_t>& tokens, const Numbers& starts) {
  const CoreCall call;
  return TrieView(std::make_shared<Trie>(Trie::build(span_of(tokens), span_of(starts))));
}

py::dict storage(const TrieView& trie) {
  const auto& [first_child, tokens, width, positions] = trie.base().storage();
  return py::dict("first_child"_a = array_of(first_child), "tokens"_a = array_of(tokens),
                  "width"_a = width, "positions"_a = array_of(positions));
}

TrieView from_storage(const DenseArray<Trie::Node>& first_child,
                      const DenseArray<std::uint8_t>& tokens, std::size_t width,
                      const DenseArray<std::uint32_t>& positions) {
  const CoreCall call;
  return TrieView(std::make_shared<Trie>(
      Trie::Storage{vector_of(first_child), vector_of(tokens), width, vector_of(positions)}));
}

double lookup_nanoseconds(const Numbers& tokens) { return 10.0 * tokens.size(); }

TrieView without(const TrieView& trie, const Numbers& tokens, const Numbers& starts) {
  const Queries queries{span_of(tokens), checked_starts(starts, tokens)};
  const CoreCall call(lookup_nanoseconds(tokens));
  return trie.without(queries);
}

py::array_t<std::int64_t> locate(const TrieView& trie, const Numbers& tokens,
                                 const Numbers& starts) {
  const Queries queries{span_of(tokens), checked_starts(starts, tokens)};
  auto positions = new_array<std::int64_t>(queries.size());
  std::int64_t* out = positions.mutable_data();
  {
    const CoreCall call(lookup_nanoseconds(tokens));
    trie.locate(queries, out);
  }
  return positions;
}

bool contains(const TrieView& trie, const std::vector<std::int64_t>& tokens) {
  const std::int64_t starts[] = {0, std::ssize(tokens)};
  std::int64_t position;
  trie.locate({tokens, starts}, &position);
  return position >= 0;
}

py::tuple export_sequences(const Sequences& sequences) {
  return py::make_tuple(array_of(sequences.tokens), array_of(sequences.starts));
}

}  // namespace

void bind_trie(py::module_& module) {
  bind_class<TrieView, std::shared_ptr<TrieView>>(module, "Trie")
      .def(py::init(&build))
      .def_static("from_storage", &from_storage, "first_child"_a, "tokens"_a, "width"_a,
                  "positions"_a)
      .def("storage", &storage)
      .def("without", &without)
      .def("contains", &contains)
      .def("has_prefix",
           [](const TrieView& trie, const DenseArray<std::uint32_t>& tokens) {
             return trie.has_prefix(span_of(tokens));
           })
      .def("locate", &locate)
      .def(
          "list",
          [](const TrieView& trie, const DenseArray<std::uint32_t>& after, std::size_t most) {
            return export_sequences(trie.list(span_of(after), most));
          },
          "after"_a, "most"_a)
      .def("list_removed",
           [](const TrieView& trie) { return export_sequences(trie.list_removed()); })
      .def_property_readonly("sequence_count", &TrieView::sequence_count)
      .def_property_readonly("depth", &TrieView::depth)
      .def_property_readonly("nbytes", &TrieView::byte_count);
}

}  // namespace sbs
