// Several inputs' beams advancing together, and the rows that the model sees for them.
#pragma once

#include <memory>

#include "search/group.hpp"

namespace sbs {

using Beams = std::span<const std::unique_ptr<Beam>>;

class Lockstep {
 public:
  // `first_input` is the number by which errors call the first beam.
  explicit Lockstep(Beams beams, std::size_t first_input = 0);

  bool done() const { return active_.empty(); }
  std::size_t depth() const { return depth_; }
  std::size_t row_count() const { return rows_.size(); }

  // Each takes room for one number a row, and `write_tokens` for `depth` a row.
  void write_last(std::int64_t* out) const { write(&Row::last, out); }
  void write_inputs(std::int64_t* out) const { write(&Row::input, out); }
  void write_parents(std::int64_t* out) const { write(&Row::parent, out); }
  void write_tokens(std::int64_t* out) const;

  // Takes one step, or throws and changes nothing.
  void advance(const Logits&, Team&, Workspace&);

  // Ends every search at this depth, or throws and changes nothing.
  void cut_off();

 private:
  struct Row {
    std::int32_t last = 0;
    std::uint32_t input = 0, parent = 0;
    NodeId node = kNoNode;  // none while the row is vacant
  };

  template <class Field>
  void write(Field Row::* field, std::int64_t* out) const {
    for (const Row& row : rows_) *out++ = row.*field;
  }

  void expand(const Logits&, Team&, Workspace&);
  void place_rows(std::size_t count) noexcept;

  Beams beams_;
  std::size_t first_input_, depth_ = 0;
  std::vector<std::uint32_t> active_;  // the inputs that have a live prefix
  std::vector<Row> rows_;
  std::vector<std::pair<std::uint32_t, Prefix*>> movers_;  // with their inputs
};

}  // namespace sbs
