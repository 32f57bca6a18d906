// Reads the parts of a model from the classes of sbs_fast/models/_blueprint.py.
#pragma once

#include "bindings/bindings.hpp"
#include "model/transformer.hpp"

namespace sbs {

class BlueprintReader {
 public:
  // `peaks` is None, or a dict that gets an array for the first linear layer of each matmul.
  explicit BlueprintReader(py::object peaks) : peaks_(std::move(peaks)) {}

  Arena arena;
  py::list tables;  // that the embeddings and the peaks lie in

  Stack stack(py::handle given) {
    std::vector<Convolution> convolutions;
    for (const py::handle each : given.attr("convolutions")) {
      convolutions.push_back(
          {linear({each.attr("linear")}), each.attr("stride").cast<std::size_t>()});
    }
    std::vector<Block> blocks;
    for (const py::handle each : given.attr("blocks")) blocks.push_back(block(each));
    return {embedding(given.attr("tokens")),        embedding(given.attr("positions")),
            floats(given.attr("tied_scales")),      std::move(convolutions),
            norm(given.attr("first_norm")),         std::move(blocks),
            norm(given.attr("last_norm")),          linear({given.attr("output")}),
            given.attr("norms_follow").cast<bool>()};
  }

  // `stack` has the rotary frequencies and the biases, and is None for cross-attention.
  static AttentionShape attention(py::handle shape, py::handle stack, bool is_int8) {
    const auto size = [&](const char* name) { return shape.attr(name).cast<std::size_t>(); };
    return {size("query_heads"),
            size("key_heads"),
            size("head_size"),
            floats(shape.attr("scales")),
            shape.attr("windows").cast<std::vector<std::uint32_t>>(),
            stack.is_none() ? std::vector<Rotary>() : rotaries(stack),
            floats(stack.is_none() ? py::none() : py::object(stack.attr("position_bias"))),
            is_int8};
  }

 private:
  static std::vector<Rotary> rotaries(py::handle stack) {
    std::vector<Rotary> layers;
    for (const py::handle each : stack.attr("blocks")) {
      if (py::hasattr(each, "activation") || each.attr("reads_source").cast<bool>()) continue;
      layers.push_back({floats(each.attr("frequencies")), each.attr("rotary_scale").cast<float>()});
    }
    const auto is_none = [](const Rotary& each) { return each.frequencies.empty(); };
    return std::ranges::all_of(layers, is_none) ? std::vector<Rotary>() : layers;
  }

  static std::vector<float> floats(const py::object& given) {
    return given.is_none() ? std::vector<float>() : vector_of(DenseArray<float>(given));
  }

  // None for int8. NumPy has no bfloat16, so that comes as two opaque bytes.
  static std::optional<DType> dtype_of(const py::array& matrix) {
    require(matrix.ndim() == 2, "weights and embeddings are matrices");
    const char kind = matrix.dtype().kind();
    const py::ssize_t size = matrix.itemsize();
    if (kind == 'i' && size == 1) return std::nullopt;
    require((kind == 'f' && (size == 2 || size == 4)) || (kind == 'V' && size == 2),
            "weights are int8, float32, bfloat16 or float16");
    return size == 4 ? DType::float32 : kind == 'f' ? DType::float16 : DType::bfloat16;
  }

  static Norm norm(const py::object& given) {
    if (given.is_none()) return {};
    return {floats(given.attr("gain")), floats(given.attr("bias")),
            given.attr("epsilon").cast<float>()};
  }

  Embedding embedding(const py::object& given) {
    if (given.is_none()) return {};
    for (const auto& [source, known] : embeddings_) {
      if (source.is(given)) return known;  // an encoder may share the decoder's
    }
    constexpr int kAligned = py::detail::npy_api::NPY_ARRAY_ALIGNED_;
    // The first conversion may read a file, and `ensure` would hide what goes wrong there.
    const auto table = py::array::ensure(py::array(given), py::array::c_style | kAligned);
    const std::optional<DType> dtype = table ? dtype_of(table) : std::nullopt;
    require(dtype.has_value(), "embeddings are floating-point");
    tables.append(table);
    const Values first_row(table.data(), std::size_t(table.shape(1)), *dtype);
    return embeddings_.emplace_back(given, Embedding{first_row, std::size_t(table.shape(0))})
        .second;
  }

  Linear linear(const std::vector<py::object>& given, bool reads_relu = false) {
    std::vector<Weights> parts;
    std::vector<std::tuple<py::array, std::vector<float>, std::vector<float>>> held;
    held.reserve(given.size());
    for (const py::object& each : given) {
      const auto& [weight, scales, bias] = held.emplace_back(
          py::object(each.attr("weight")), floats(each.attr("scales")), floats(each.attr("bias")));
      const std::optional<DType> dtype = dtype_of(weight);
      parts.push_back({static_cast<const std::byte*>(weight.data()), std::size_t(weight.shape(0)),
                       std::size_t(weight.shape(1)), weight.strides(0), weight.strides(1), dtype,
                       scales, bias});
    }
    std::vector<float> input_scale = floats(given[0].attr("input_scale"));
    const bool is_rotated = given[0].attr("is_rotated").cast<bool>();
    Linear layer = [&] {
      const CoreCall call;
      return Linear(arena, parts, std::move(input_scale), reads_relu, is_rotated);
    }();
    if (!peaks_.is_none()) {
      py::array_t<float> peaks(layer.inputs());
      std::fill_n(peaks.mutable_data(), peaks.size(), 0.f);
      layer.record_peaks_in(peaks.mutable_data());
      peaks_[given[0]] = peaks;
      tables.append(peaks);
    }
    return layer;
  }

  Block block(py::handle given) {
    const py::object first = given.attr("first"), last = given.attr("last");
    if (!py::hasattr(given, "activation")) {
      const bool is_cross = given.attr("reads_source").cast<bool>();
      return {is_cross ? Block::Kind::cross_attention : Block::Kind::self_attention,
              norm(given.attr("norm")),
              linear({first}),
              linear({last}),
              norm(given.attr("output_norm")),
              norm(given.attr("query_norm")),
              norm(given.attr("key_norm"))};
    }
    const py::object up = given.attr("up");
    const Activation kind = activation(given.attr("activation").cast<std::string>());
    return {.kind = Block::Kind::feed_forward,
            .norm = norm(given.attr("norm")),
            .first = up.is_none() ? linear({first}) : linear({first, up}),
            .last = linear({last}, kind == Activation::relu && up.is_none()),
            .output_norm = norm(given.attr("output_norm")),
            .activation = kind};
  }

  static Activation activation(const std::string& name) {
    constexpr const char* kNames[] = {"relu", "silu", "gelu", "gelu_tanh"};
    const auto found = std::ranges::find(kNames, name);
    require(found != std::end(kNames), "no such activation");
    return Activation(found - kNames);
  }

  py::object peaks_;
  std::vector<std::pair<py::object, Embedding>> embeddings_;
};

}  // namespace sbs
