// Trees of sums or maxima with sixteen children to a node.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "simd/search/kernels.hpp"

namespace sbs {

struct Sum {
  static constexpr double kNothing = 0;
  static double of(double a, double b) { return a + b; }
};

struct Max {
  static constexpr double kNothing = -kInfinity;
  static double of(double a, double b) { return a > b ? a : b; }
};

template <class Fold>
double fold_line(const double* line) {
  double quarter[4];
  for (std::size_t i = 0; i < 4; ++i) {
    quarter[i] = Fold::of(Fold::of(line[i], line[i + 8]), Fold::of(line[i + 4], line[i + 12]));
  }
  return Fold::of(Fold::of(quarter[0], quarter[2]), Fold::of(quarter[1], quarter[3]));
}

template <class Fold>
class Levels {
 public:
  // Makes room for `count` leaves. Write them, then call `build`.
  double* reset(std::size_t count) {
    if (count != leaves_) {
      leaves_ = 0;  // in case memory runs out
      std::size_t size = 0;
      height_ = 0;
      for (std::size_t nodes = count; nodes > 1; nodes = divide_up(nodes, kLine)) {
        starts_[height_++] = static_cast<std::uint32_t>(size);
        size += divide_up(nodes, kLine) * kLine;
      }
      starts_[height_] = static_cast<std::uint32_t>(size);
      nodes_.assign(size + 1, Fold::kNothing);
      leaves_ = count;
    }
    return nodes_.data();
  }

  void build() {
    for (std::size_t level = 0; level < height_; ++level) {
      const std::size_t lines = (starts_[level + 1] - starts_[level]) / kLine;
      for (std::size_t line = 0; line < lines; ++line) refold(level, line);
    }
  }

  // Folds the nodes above afresh: subtracting the old value would cancel.
  void set(std::size_t leaf, double value) {
    nodes_[leaf] = value;
    for (std::size_t level = 0; level < height_; ++level) refold(level, leaf /= kLine);
  }

  double root() const { return nodes_.back(); }

  // Walks down to a leaf. `pick(sixteen children, level)` chooses at each level; 0 is the lowest.
  template <class Pick>
  std::size_t descend(const Pick& pick) const {
    std::size_t node = 0;
    for (std::size_t level = height_; level-- > 0;) {
      node = node * kLine + pick(&nodes_[starts_[level] + node * kLine], level);
    }
    return node;
  }

 private:
  void refold(std::size_t level, std::size_t line) {
    nodes_[starts_[level + 1] + line] = fold_line<Fold>(&nodes_[starts_[level] + line * kLine]);
  }

  std::vector<double> nodes_;  // level after level, each padded to whole lines, then the root
  std::array<std::uint32_t, 8> starts_{};
  std::size_t height_ = 0, leaves_ = 0;
};

}  // namespace sbs
