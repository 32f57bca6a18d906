// top_k, top_p and min_p. Each only raises the softmax's floor, so ties at the cut are kept.
#pragma once

#include "rows/tiles.hpp"
#include "rows/top_k.hpp"

namespace sbs {

struct Truncation {
  std::size_t top_k = 0;  // 0 for none
  double top_p = 1;
  double min_p = 0;

  bool any() const { return top_k > 0 || top_p < 1 || min_p > 0; }

  // For a short row: what to ask of the kernel, and the softmax that follows from its answer.
  Cut to_cut() const { return {static_cast<double>(top_k), top_p, 0, 0}; }
  Softmax apply(const Cut& cut, const Softmax& softmax, DType dtype) const {
    return softmax.with_floor(min_p > 0 ? std::max(cut.floor, min_p_floor(cut.max, softmax, dtype))
                                        : cut.floor);
  }

  double min_p_floor(double max, const Softmax&, DType) const;
};

class Truncator {
 public:
  explicit Truncator(TopK& top_k) : top_k_(top_k) {}

  // Raises `softmax.floor` to the cut, and leaves in `tiles` the scan of the truncated row.
  void scan(Values row, const Truncation&, Softmax& softmax, Tiles& tiles, Workers&);

 private:
  struct OwnedBand : Band {
    void make_room(std::size_t values);

    Buffer<double> logit_memory, weight_memory;
    Buffer<std::uint32_t> end_memory;
  };

  double nucleus_floor(Values row, double top_p, const Softmax&, const Tiles&);
  double guess_nucleus_floor(Values row, double tail, double certain, const Softmax&, const Tiles&);
  double find_cut(double needed, const Softmax&, double max);

  TopK& top_k_;
  OwnedBand head_;      // the nucleus and a little more
  OwnedBand near_cut_;  // what bisection has left of that
};

}  // namespace sbs
