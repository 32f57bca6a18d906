// What a round notes of the model's rows, to work out afterwards how much of each prefix is left.
//
// Which children survive is known only at the end, when the logits are gone. So for each parent
// it keeps the logits of the children that were ever chosen, and the sum of all the others.
#pragma once

#include "search/group.hpp"

namespace sbs {

class UndrawnMass {
 public:
  struct Child {
    double logit;  // over the temperature, and near 0 for the row's best
    std::uint32_t token;
  };

  void make_room(std::size_t nodes) { parent_masses_.resize(nodes); }

  // From the log-probabilities of a parent's only children so far, if the rest is so large that
  // subtracting them cannot cancel. Returns whether it is.
  bool note_if_mostly_left(NodeId parent, std::span<const Child> chosen);

  // From the parent's row. `shaper` does not steer, and `place` is the parent's node in the tree.
  void note(const Prefix& parent, std::span<const Child> chosen, const AdaptiveTree&, NodeId place,
            const Shaper& shaper, Workspace&, Workers&);

  // The parent's undrawn share, once the tree has those of its children.
  double log_share(NodeId parent, const AdaptiveTree&, NodeId place) const;

 private:
  struct ParentMass {
    double log_rest;  // NaN if it is 1 less the children
    std::size_t begin, end;
  };

  Column<ParentMass> parent_masses_;  // by node of the round's history
  Column<Child> children_;
  ShapedRow row_;
};

}  // namespace sbs
