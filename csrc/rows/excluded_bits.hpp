#pragma once

#include <algorithm>
#include <bit>
#include <functional>
#include <span>
#include <vector>

#include "simd/search/kernels.hpp"

namespace sbs {

// Which of a row's values have been excluded, since the logits themselves are never written.
class ExcludedBits {
 public:
  bool empty() const { return is_empty_; }
  void clear() { is_empty_ = true; }

  // A guess from one value of each tile, for choosing the faster of two ways.
  bool seems_mostly_excluded() const {
    if (empty()) return false;
    std::size_t count = 0;
    for (std::size_t line = 0; line < lines_.size(); line += kLine) count += lines_[line] & 1;
    return 2 * kLine * count > lines_.size();
  }

  bool has(std::size_t index) const {
    return !empty() && lines_[index / kLine] >> index % kLine & 1;
  }

  void add(std::size_t index, std::size_t row_size) {
    if (empty()) assign_none(row_size);
    add(lines_.data(), index);
  }

  static void add(std::uint16_t* lines, std::size_t index) {
    lines[index / kLine] |= static_cast<std::uint16_t>(1u << index % kLine);
  }

  void assign_none(std::size_t row_size) {
    const std::span lines = room_for(row_size);
    // A length that the compiler knows spares a short row the call of memset.
    lines.size() == kLine ? std::fill_n(lines.data(), kLine, 0)
                          : std::fill_n(lines.data(), lines.size(), 0);
  }

  // Takes every value but those among the first `bits` whose bit is set in `kept`.
  void assign_all_but(const std::uint32_t* kept, std::size_t bits, std::size_t row_size) {
    static_assert(std::endian::native == std::endian::little);
    bits = std::min(bits, row_size);
    std::uint16_t* lines = room_for(row_size).data();
    const std::size_t words = bits / 32;
    for (std::size_t word = 0; word < words; ++word) {
      const std::uint32_t excluded = ~kept[word];
      __builtin_memcpy(lines + 2 * word, &excluded, sizeof excluded);
    }
    std::fill(lines + 2 * words, lines + lines_.size(), 0xffff);
    for (std::size_t index = 32 * words; index < bits; ++index) {
      if (kept[words] >> index % 32 & 1) lines[index / kLine] &= ~(1u << index % kLine);
    }
  }

  void invert() {
    for (std::uint16_t& line : lines_) line = ~line;
  }

  // Adds those of another set for the same row, calling `visit(tile)` after each tile with some.
  template <class Visit>
  void add_all(const ExcludedBits& other, const Visit& visit) {
    if (other.empty()) return;
    const std::size_t count = other.lines_.size();
    if (empty()) assign_none(count * kLine);
    for (std::size_t first = 0; first < count; first += kLine) {
      std::uint16_t any = 0;
      for (std::size_t line = first; line < first + kLine; ++line) {
        lines_[line] |= other.lines_[line];
        any |= other.lines_[line];
      }
      if (any) visit(first / kLine);
    }
  }

  void add_all(const ExcludedBits& other) {
    if (other.empty()) return;
    if (empty()) return void(*this = other);
    std::ranges::transform(lines_, other.lines_, lines_.begin(), std::bit_or{});
  }

  ExcludedLines in_tile(std::size_t tile) const {
    return empty() ? nullptr : &lines_[tile * kLine];
  }

 private:
  std::span<std::uint16_t> room_for(std::size_t row_size) {
    lines_.resize(divide_up(row_size, kTile) * kLine);
    is_empty_ = lines_.empty();
    return lines_;
  }

  std::vector<std::uint16_t> lines_;  // of whole tiles
  bool is_empty_ = true;              // as most rows stay; the lines are then stale
};

}  // namespace sbs
