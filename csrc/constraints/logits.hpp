// What the model returned for one step.
#pragma once

#include <stdexcept>
#include <string>

#include "rows/tiles.hpp"

namespace sbs {

inline constexpr std::size_t kMaxRows = 0x7fffffff, kMaxColumns = 0x7fffffff;

struct Logits {
  Values first;                             // row 0; for ragged rows, only a typical size
  std::ptrdiff_t stride = 0;                // bytes from one row to the next
  const Values* ragged = nullptr;           // every row, when their sizes differ
  const std::uint8_t* done = nullptr;       // nonzero for a row whose prefix is complete
  const std::uint32_t* bitmasks = nullptr;  // by row, the tokens that its grammar allows
  std::size_t bitmask_words = 0;

  Values row(std::size_t index) const { return ragged ? ragged[index] : row_of_matrix(index); }

  Values row_of_matrix(std::size_t index) const {
    const std::ptrdiff_t offset = static_cast<std::ptrdiff_t>(index) * stride;
    return {static_cast<const std::byte*>(first.data) + offset, first.size, first.dtype};
  }

  bool is_done(std::size_t index) const { return done && done[index]; }

  const std::uint32_t* bitmask(std::size_t index) const { return bitmasks + index * bitmask_words; }
  bool allows(std::size_t index, std::uint32_t token) const {
    return bitmask(index)[token / 32] >> token % 32 & 1;
  }
};

// Thrown by code that knows the row. Callers that know its input and depth add them.
class InvalidRow : public std::invalid_argument {
 public:
  InvalidRow(std::size_t index, const std::string& fault)
      : std::invalid_argument("logits " + fault + ": row " + std::to_string(index)), row(index) {}

  std::size_t row;
};

}  // namespace sbs
