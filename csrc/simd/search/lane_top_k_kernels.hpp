// Finds the best few children of small beams, with a beam in each lane.
#pragma once

#include "simd/search/filter_kernels.hpp"

namespace sbs {
namespace {

// Each key passes down a lane's places, and leaves the lower of itself and the key at each.
template <std::size_t kPlaces>
void insert_keys(const float (&keys)[kLine][kLine], std::size_t count, std::size_t beams,
                 LaneTopK& top_k) {
  using Keys = Batch<std::int32_t>;
  for (std::size_t first = 0; first < beams; first += Keys::size) {
    Keys places[kPlaces];
    for (std::size_t p = 0; p < kPlaces; ++p)
      places[p] = Keys::load_unaligned(&top_k.keys[p][first]);
    for (std::size_t i = 0; i < count; ++i) {
      Keys key = xsimd::bitwise_cast<std::int32_t>(load(&keys[i][first]));
#pragma GCC unroll 16
      for (Keys& holder : places) {
        const Keys lower = xsimd::min(holder, key);
        key = xsimd::max(holder, key);
        holder = lower;
      }
    }
    for (std::size_t p = 0; p < kPlaces; ++p) places[p].store_unaligned(&top_k.keys[p][first]);
  }
}

template <std::size_t... kFewer>
XSIMD_INLINE auto inserter_for(std::size_t places, std::index_sequence<kFewer...>) {
  static constexpr decltype(&insert_keys<1>) kInserters[] = {insert_keys<kFewer + 1>...};
  return kInserters[places - 1];
}

[[gnu::flatten]] void fill_lane_top_k(const ScoredRows* beams, std::size_t count, LaneTopK& top_k) {
  const auto insert = inserter_for(top_k.places, std::make_index_sequence<LaneTopK::kMaxPlaces>());
  for (std::size_t p = 0; p < top_k.places; ++p)
    Line<std::int32_t>::filled(LaneTopK::kEmpty).store(top_k.keys[p]);
  const Values sample = beams[0].rows[0].logits;
  with_types(sample, [&]<class Real, class Element>(const Element*, Real) {
    Real floors[kLine], scales[kLine];
    std::size_t rows = 0;
    for (std::size_t b = 0; b < count; ++b) {
      const Softmax& softmax = *beams[b].rows[0].softmax;
      floors[b] = round_up<Real>(softmax.floor);
      scales[b] = static_cast<Real>(softmax.inverse_temperature);
      rows = beams[b].count > rows ? beams[b].count : rows;
    }
    const Batch<std::uint32_t> of_score(0x7fffffffu >> top_k.item_bits << top_k.item_bits);
    alignas(64) float by_beam[kLine][kLine], by_token[kLine][kLine];
    for (std::size_t b = count; b < kLine; ++b) Line<float>::filled(0).store(by_beam[b]);
    for (std::size_t r = 0; r < rows; ++r) {
      for (std::size_t first = 0; first < sample.size; first += kLine) {
        const std::size_t left = sample.size - first;
        const auto items = counting_from(static_cast<std::uint32_t>(r << top_k.index_bits | first));
        for (std::size_t b = 0; b < count; ++b) {
          auto keys = Line<float>::filled(-kMasked<float>);
          if (r < beams[b].count) {
            const auto* logits = static_cast<const Element*>(beams[b].rows[r].logits.data) + first;
            keys = gaps_of<Real>(load_line<Real>(logits, left), static_cast<Real>(beams[b].max[r]),
                                 floors[b], scales[b]);
            for (std::size_t p = 0; p < keys.kParts; ++p) {
              const auto bits =
                  xsimd::bitwise_cast<std::uint32_t>(keys.parts[p] + beams[b].offsets[r]);
              keys.parts[p] = xsimd::bitwise_cast<float>((bits & of_score) | items.parts[p]);
            }
          }
          keys.store(by_beam[b]);
        }
        transpose(by_beam, by_token, count, lesser(left, kLine));
        insert(by_token, lesser(left, kLine), count, top_k);
      }
    }
  });
}

}  // namespace
}  // namespace sbs
