// The stochastic step over short rows: the children that a merge would keep, drawn many at a time.
//
// Every stream of children is a function of its prefix alone, so the order of drawing is free.
// Streams run side by side, whichever beam they belong to, until each falls below its beam's
// cutoff.
#pragma once

#include "rows/truncation.hpp"
#include "search/fast/beam_top_k.hpp"
#include "search/siblings.hpp"

namespace sbs {

class ShortRowSampler {
 public:
  ShortRowSampler();

  // Whether there are several rows, and any may be short.
  static bool suits(const Group&, const Logits&);

  // A sampler's round gives `siblings`, and then no stream stops before a child that is left out.
  void draw(const Group&, const Logits&, Workers&, Workspace&, Siblings* siblings = nullptr);

  // Nothing if the beam is left to a merge: for a tie, or a row that is long, is bad or has unclear
  // masks. The choices last until the next call.
  std::optional<Selection> select(std::size_t beam, bool keeps_dead_ends);

 private:
  static constexpr std::size_t kLanes = Streams::kMaxRows;

  struct BeamState {
    BeamTopK top_k;
    const Rules* rules;
    const Softmax* softmax;
    bool is_left_to_merge, has_dead_end;
  };

  // What a stream's row points to. It stays put while the stream changes lanes.
  struct RowStorage {
    Softmax truncated;
    std::uint16_t excluded[kLine];
    ShapedRow row;
  };

  // Streams, and whose they are.
  struct StreamBatch : Streams {
    std::uint32_t places[kLanes], beams[kLanes];
    RowStorage* storage[kLanes];
    std::size_t size;
  };

  void plan(const Group&);
  void start_streams(std::uint32_t beam);
  bool shape_row(const Shaper&, std::uint32_t place, std::size_t lane);
  void truncate_rows();
  void draw_first_children();
  void draw_later_children();
  void attend_to(std::size_t lane);
  void go_on(StreamBatch& from, std::size_t lane, std::uint64_t draws);

  // Of the current step:
  const Group* group_;
  std::span<const Beam> beams_;
  const Prefixes* parents_;
  const Logits* logits_;
  Workers* workers_;
  ShapingScratch* shaping_;
  Siblings* siblings_;
  std::uint32_t depth_;
  double classified_below_;  // for any input
  bool truncates_;

  StreamBatch firsts_, laters_;
  RowStorage storage_[2 * kLanes];
  Buffer<BeamState> states_;  // by beam
  BeamTopK::Memory memory_;
};

}  // namespace sbs
