// Several inputs' beams advancing together, and the rows that the model sees for them.
#pragma once

#include "batch/inputs.hpp"
#include "batch/stop_function.hpp"

namespace sbs {

using GroupSpan = std::span<const std::unique_ptr<Group>>;

// A number for each live prefix.
struct Rows {
  Column<std::int64_t> last, inputs, parents;

  std::size_t size() const { return last.size(); }
};

// The functions that take groups take those of the inputs that it was started on.
class Lockstep {
 public:
  // Gives row i to input `begin + i`, even if that needs no step.
  void start(const Inputs&, std::size_t begin, std::size_t end);

  bool done() const { return rows_.size() == 0; }
  std::size_t depth() const { return depth_; }
  const Rows& rows() const { return rows_; }

  // It takes room for `depth` tokens a row.
  void write_tokens(GroupSpan, std::int64_t* out) const;

  // Takes one step, or throws and changes nothing.
  void advance(GroupSpan, const Logits&, ThreadWorkspaces&, Workspace&, const StopFunction& = {});

  // Ends every search at this depth, or throws and changes nothing.
  void cut_off(GroupSpan);

  // Frees the rows of a search that is done.
  void release_rows() noexcept {
    Lockstep empty;
    empty.depth_ = depth_;
    *this = std::move(empty);
  }

 private:
  void find_running(GroupSpan);
  void expand(std::span<Group* const>, const Logits&, ThreadWorkspaces&, Workspace&);
  void expand_until_settled(const Logits&, ThreadWorkspaces&, Workspace&, const StopFunction&);
  void commit();
  void resize_rows(std::size_t count);
  void place_rows() noexcept;
  void describe_rows(const Group&) noexcept;

  std::size_t depth_ = 0;
  Rows rows_;
  std::vector<Group*> running_;
  Buffer<std::uint8_t> is_taken_;  // by row
  Buffer<std::uint32_t*> movers_;  // the rows of the prefixes whose parents' are gone or taken
  Buffer<std::uint32_t> vacant_;
};

}  // namespace sbs
