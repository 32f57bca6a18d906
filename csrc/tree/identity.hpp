// A number that stands for a prefix: a hash of its tokens, so it is the same in every search.
#pragma once

#include <span>

#include "simd/formulas.hpp"

namespace sbs {

inline constexpr std::int64_t kEmptyId = 0;

inline std::int64_t extend_id(std::int64_t id, std::int64_t token) {
  const auto bits = static_cast<std::uint64_t>(id) + static_cast<std::uint64_t>(token + 1) * kGamma;
  return static_cast<std::int64_t>(split_mix(bits));
}

template <class Token>
std::int64_t id_of(std::span<Token> tokens) {
  std::int64_t id = kEmptyId;
  for (const Token token : tokens) id = extend_id(id, token);
  return id;
}

}  // namespace sbs
