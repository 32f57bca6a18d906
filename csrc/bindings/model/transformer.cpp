// The caller runs one call of a transformer at a time.
#include "bindings/model/blueprint.hpp"

namespace sbs {
namespace {

using Tokens = DenseArray<std::int64_t>;

// A transformer with the arrays that its embeddings and peaks lie in.
struct HeldTransformer {
  py::list tables;
  std::unique_ptr<Transformer> model;
};

[[gnu::cold]] HeldTransformer make_transformer(const py::object& blueprint, std::size_t threads,
                                               py::object peaks) {
  const py::object manifest = blueprint.attr("manifest"), shapes = manifest.attr("attentions");
  const py::object decoder = blueprint.attr("decoder"), encoder = blueprint.attr("encoder");
  const bool is_int8 = manifest.attr("int8").cast<bool>();
  BlueprintReader read(std::move(peaks));
  Stack writer = read.stack(decoder);
  std::optional<Encoder> reader;
  if (!encoder.is_none()) {
    reader.emplace(read.stack(encoder), read.attention(shapes["encoder"], encoder, is_int8),
                   read.attention(shapes["cross"], py::none(), is_int8), writer);
  }
  return {read.tables,
          std::make_unique<Transformer>(std::move(read.arena), std::move(writer),
                                        read.attention(shapes["decoder"], decoder, is_int8),
                                        std::move(reader), threads)};
}

Encoding start_on_tokens(HeldTransformer& self, const Tokens& tokens,
                         const std::vector<std::size_t>& lengths) {
  const CoreCall call(2e3 * tokens.size());
  return self.model->start_encoding(span_of(tokens), lengths);
}

Encoding start_on_features(HeldTransformer& self, const DenseArray<float>& features) {
  require(features.ndim() == 2, "features are a matrix");
  const CoreCall call;
  return self.model->start_encoding(features.data(), features.shape(0), features.shape(1));
}

std::vector<EncodedSource> advance(HeldTransformer& self, Encoding& encoding, std::size_t tokens) {
  const CoreCall call;
  return self.model->advance(encoding, tokens);
}

// Each part is (slots, tokens, source, is_prefill). The tuple keeps them all alive.
py::array_t<float> decode(HeldTransformer& self, const py::tuple& given, const Tokens& wanted) {
  std::vector<Transformer::Part> parts;
  std::vector<std::int64_t> tokens;
  for (const py::handle each : given) {
    const auto part = each.cast<py::tuple>();
    parts.push_back({{&part[0].cast<const KvSlots&>(), part[3].cast<bool>()},
                     part[2].cast<const EncodedSource*>()});
    const auto own = part[1].cast<Tokens>();
    tokens.insert(tokens.end(), own.data(), own.data() + own.size());
  }
  py::array_t<float> logits({std::size_t(wanted.size()), self.model->vocabulary()});
  float* const out = logits.mutable_data();
  {
    const CoreCall call;
    self.model->decode(parts, tokens, span_of(wanted), out);
  }
  return logits;
}

}  // namespace

void bind_transformer(py::module_& module) {
  bind_class<KvSlots>(module, "KvSlots")
      .def("__len__", [](const KvSlots& self) { return self.list().size(); })
      .def("chain", &KvSlots::chain, "count"_a)
      .def("ancestor", &KvSlots::ancestor, "position"_a)
      .def("slice", &KvSlots::slice, "begin"_a, "end"_a)
      .def(
          "children",
          [](const KvSlots& self, const Tokens& places) { return self.children(span_of(places)); },
          "places"_a);
  bind_class<EncodedSource>(module, "EncodedSource");
  bind_class<Encoding>(module, "Encoding").def_property_readonly("unread", &Encoding::unread);
  module.attr("CHUNK_ROWS") = Encoder::kChunkRows;
  using Self = const HeldTransformer&;
  bind_class<HeldTransformer>(module, "Transformer")
      .def(py::init(&make_transformer), "blueprint"_a, "threads"_a, "peaks"_a)
      .def("no_slots", [](Self self) { return self.model->attention().no_slots(); })
      .def("start_on_tokens", start_on_tokens, "tokens"_a, "lengths"_a)
      .def("start_on_features", start_on_features, "features"_a)
      .def("advance", advance, "encoding"_a, "tokens"_a)
      .def("trim", [](HeldTransformer& self) { self.model->trim(); })
      .def("decode", decode, "parts"_a, "wanted"_a)
      .def_property_readonly("vocab_size", [](Self self) { return self.model->vocabulary(); })
      .def_property_readonly("slot_bytes",
                             [](Self self) { return self.model->attention().pool().slot_bytes(); })
      .def_property_readonly("cache_bytes", [](Self self) { return self.model->cache_bytes(); });
}

}  // namespace sbs
