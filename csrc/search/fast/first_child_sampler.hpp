// The step deep in a search over long rows, when each parent is sure to keep its first child alone.
// A row is then scanned and its tile chosen by itself, and the rest is done for many at once.
#pragma once

#include <optional>

#include "search/group.hpp"

namespace sbs {

class FirstChildSampler {
 public:
  // Whether no second child can matter, and there are enough plain rows to fill lanes.
  static bool suits(const Group&, const Beam&, const Logits&, Workers&);

  // Nothing if the beam is left to a merge, for a row that is bad, is empty or has unclear masks.
  // The choices last until the next call.
  std::optional<Selection> select(const Group&, const Beam&, const Logits&, Tiles&, Workers&);

 private:
  struct Lane {
    Normalizer normalizer;
    std::uint32_t place, tile_start;
  };

  void draw_in_tiles(std::size_t count, const Beam&, const Softmax&);

  Streams streams_ = {};
  Lane lanes_[Streams::kMaxRows];
  Buffer<Choice> choices_;
};

}  // namespace sbs
