// The matmul for weights in float32, or in a half precision that is widened as it is read.
#pragma once

#include "model/kernels/tiled_matmul.hpp"
#include "simd/loads.hpp"

namespace sbs {
namespace {

#if defined(SBS_ISA_avx512) || defined(SBS_ISA_neon)
constexpr std::size_t kVectorRegisters = 32;
#else
constexpr std::size_t kVectorRegisters = 16;
#endif

typedef float FloatVector __attribute__((vector_size(sizeof(Batch<float>))));

template <class Element>
struct FloatStep {
  using Sum = FloatVector;
  using Floats = FloatVector;
  static constexpr std::size_t kVectors = kLanes<float> == 4 ? kVectorRegisters / 8 : 2;
  static constexpr std::size_t kRows = kLanes<float> == 4 ? 5 : kVectorRegisters * 3 / 8;
  static constexpr std::size_t kWeightBytes = sizeof(Element);

  static Batch<float> load(const std::byte* weights) {
    return sbs::load(reinterpret_cast<const Element*>(weights));
  }
  static Batch<float> broadcast(const std::byte* row) { return read<float>(row); }
  static Sum add(Sum sum, Batch<float> row, Batch<float> weights) {
    return Sum(xsimd::fma(row, weights, Batch<float>(Batch<float>::register_type(sum))).data);
  }
};

}  // namespace
}  // namespace sbs
