#include "constraints/trie.hpp"

#include "bindings/bindings.hpp"

namespace sbs {
namespace {

template <class T>
std::span<const T> span_of(const DenseArray<T>& array) {
  return {array.data(), static_cast<std::size_t>(array.size())};
}

template <class T>
std::vector<T> vector_of(py::handle source) {
  const auto array = source.cast<DenseArray<T>>();
  return {array.data(), array.data() + array.size()};
}

Trie build(const DenseArray<std::uint32_t>& tokens, const DenseArray<std::int64_t>& starts) {
  const CoreCall call;
  return Trie::build(span_of(tokens), span_of(starts));
}

py::tuple get_state(const Trie& trie) {
  const auto& [first_child, tokens, width] = trie.storage();
  return py::make_tuple(py::array_t<Trie::Node>(first_child.size(), first_child.data()),
                        py::array_t<std::uint8_t>(tokens.size(), tokens.data()), width);
}

Trie from_state(const py::tuple& state) {
  return Trie({vector_of<Trie::Node>(state[0]), vector_of<std::uint8_t>(state[1]),
               state[2].cast<std::size_t>()});
}

std::size_t byte_count(const Trie& trie) {
  return trie.storage().first_child.size() * sizeof(Trie::Node) + trie.storage().tokens.size();
}

bool contains(const Trie& trie, const std::vector<std::uint32_t>& sequence) {
  Trie::Node node = 0;
  for (const std::uint32_t token : sequence) {
    const std::uint32_t index = trie.find(node, token);
    if (index == trie.child_count(node)) return false;
    node = trie.child(node, index);
  }
  return trie.child_count(node) == 0;
}

}  // namespace

void bind_trie(py::module_& module) {
  bind_class<Trie, std::shared_ptr<Trie>>(module, "Trie")
      .def(py::init(&build))
      .def_static("from_state", &from_state)
      .def("state", &get_state)
      .def("contains", &contains)
      .def_property_readonly("sequence_count", &Trie::sequence_count)
      .def_property_readonly("depth", &Trie::depth)
      .def_property_readonly("nbytes", &byte_count);
}

}  // namespace sbs
