#pragma once

#include <algorithm>
#include <vector>

#include "simd/kernels.hpp"

namespace sbs {

// Which of a row's values have been taken, since the logits themselves are never written.
class Taken {
 public:
  void clear() { lines_.clear(); }

  void add(std::size_t index, std::size_t row_size) {
    if (lines_.empty()) lines_.resize(divide_up(row_size, kLine));
    add(lines_.data(), index);
  }

  static void add(std::uint16_t* lines, std::size_t index) {
    lines[index / kLine] |= static_cast<std::uint16_t>(1u << index % kLine);
  }

  // Adds those of another set for the same row, calling `visit(tile)` after each tile with some.
  template <class Visit>
  void add_all(const Taken& other, const Visit& visit) {
    const std::size_t count = other.lines_.size();
    if (lines_.empty()) lines_.resize(count);
    for (std::size_t first = 0; first < count; first += kLine) {
      std::uint16_t any = 0;
      for (std::size_t line = first; line < std::min(first + kLine, count); ++line) {
        lines_[line] |= other.lines_[line];
        any |= other.lines_[line];
      }
      if (any) visit(first / kLine);
    }
  }

  TakenLines in_tile(std::size_t tile) const {
    return lines_.empty() ? nullptr : &lines_[tile * kLine];
  }

 private:
  std::vector<std::uint16_t> lines_;  // empty until the first is taken, as most rows stay
};

}  // namespace sbs
