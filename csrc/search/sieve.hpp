// The step of beam search over short rows: find a bar that about enough children reach, and sort
// those once.
//
// The bar and the first test of it are in floats, from the maxima of each row's sixteen columns.
// They decide only which children are scored in doubles, and so change no result.
#pragma once

#include <optional>

#include "sampling/top_k.hpp"
#include "search/group.hpp"

namespace sbs {

// A beam's likeliest children, in the order of a merge.
struct Shortlist {
  std::span<const Choice> children;
  bool is_complete;
};

class Sieve {
 public:
  static bool suits(const Logits& logits) {
    return !logits.ragged && logits.first.size > 0 && logits.first.size <= kTile;
  }

  void scan(const Group&, const Logits&, bool normalize);

  // About `least` children or more. Nothing if the beam is left to a merge: for a constraint, a row
  // that is bad or in need of judging, or far too many children at the bar. The list lasts until
  // the next call.
  std::optional<Shortlist> shortlist(std::size_t beam, std::size_t least, TopK&);

 private:
  struct Entrant {
    std::size_t begin, end;  // of its rows; none if it is left to a merge
    Softmax softmax;         // with the masks' floor
    double judged_below;
  };

  // The score of a beam's best child, and how far the rounding of doubles can move any.
  struct Top {
    double score, rounding;
  };

  Normalizer normalizer_of(std::size_t row) const {
    return normalize_ ? Normalizer{max_[row], log_total_[row]} : Normalizer{};
  }

  std::optional<Top> measure_rows(const Entrant&);
  float find_bar(const SievedRows&, std::size_t least);
  std::span<const Choice> rank(const Entrant&, std::size_t found, double lowest, TopK&);
  void order_ties(std::span<Choice>) const;

  // Of the current step:
  const Prefixes* parents_;
  const Logits* logits_;
  bool normalize_;

  Buffer<Entrant> entrants_;  // by beam
  Buffer<ShortRow> rows_;
  Buffer<std::uint32_t> places_;
  Buffer<double> max_, log_total_;
  Buffer<float> gaps_;

  // Of one beam:
  Buffer<double> bests_;
  Buffer<float> offsets_;
  Buffer<std::uint32_t> hit_rows_, found_;
  Buffer<Ranked> keys_;
  Buffer<Choice> unsorted_, sorted_;
  float last_bar_ = -2;  // where the next search for one starts
};

}  // namespace sbs
