// The stochastic step over short rows: the children that a merge would keep, drawn many at a time.
//
// Every stream of children is a function of its prefix alone, so the order of drawing is free.
// Streams run side by side, whichever beam they belong to, until each falls below its beam's bar:
// the Gumbel that is number k + 1 among those known. First children keep their parents' order, so
// only the later ones are sorted.
#pragma once

#include <optional>

#include "sampling/taken.hpp"
#include "sampling/truncation.hpp"
#include "search/group.hpp"

namespace sbs {

class Waves {
 public:
  struct FirstChild {
    static constexpr std::uint32_t kNone = 0xffffffff;

    double log_prob;
    std::uint32_t index;
  };

  struct LaterChild {
    double gumbel, log_prob;
    std::uint32_t place, index;  // of its parent, and in its row
  };

  struct Drawn {
    std::span<const LaterChild> later;  // those among the best k + 1, best first
    double threshold;
    bool has_dead_end;
  };

  // Whether any row may be short, and there is enough to draw.
  static bool suit(const Group&, const Logits&);

  void draw(const Group&, const Logits&, Workers&, TopK&, ShapingScratch&);

  // Nothing for a beam with a row that is long, bad or in need of judging: that is left to a merge.
  std::optional<Drawn> drawn(std::size_t beam);

  // For a live parent that is among its beam's best k.
  const FirstChild& first_child(std::uint32_t place) const { return first_[place]; }

 private:
  // One beam's later children. The first `ranked` are in order.
  struct Contest {
    double bar;
    std::size_t first;  // in `later_`
    std::uint32_t ranked, count, settle_at;
    bool is_left_to_merge, has_dead_end;
    Softmax softmax;
  };

  // What a stream's row points to. It stays put while the stream changes lanes.
  struct Holdings {
    Softmax truncated;
    std::uint16_t taken[kLine];
    Buffer<double> allowed;
  };

  struct Owner {
    std::uint32_t beam, place;
    Holdings* holdings;
  };

  void plan();
  std::size_t start_streams(std::size_t count);
  std::size_t start_streams_of(std::uint32_t beam, std::size_t count);
  void truncate(std::size_t begin, std::size_t end);
  std::size_t take_children(std::size_t count);
  bool take_child(std::size_t lane);
  void move_stream(std::size_t from, std::size_t to);
  void settle(std::size_t beam);
  void rank_newcomers(Contest&);

  const Input& input_of(std::size_t beam) const { return inputs_[beams_[beam].input]; }

  // Of the current step:
  std::span<const Input> inputs_;
  std::span<const Beam> beams_;
  const Prefixes* parents_;
  const Logits* logits_;
  Workers* workers_;
  TopK* sorter_;
  ShapingScratch* shaping_;
  std::uint32_t next_beam_, next_place_;  // the parent whose stream starts next
  bool truncates_;

  Streams streams_ = {};
  Owner owners_[Streams::kMost] = {};
  Holdings holdings_[Streams::kMost];
  Column<Contest> contests_;
  Column<FirstChild> first_;
  Column<LaterChild> later_, newcomers_;
  Column<Ranked> keys_;
};

}  // namespace sbs
