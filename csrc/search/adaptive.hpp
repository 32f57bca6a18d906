// A round of an adaptive sampler (Pirnay and Grimm, 2024, arXiv:2403.15180): a plain search on
// rows that earlier rounds steer.
#pragma once

#include "search/stochastic.hpp"
#include "search/undrawn_mass.hpp"

namespace sbs {

class AdaptiveGroup final : public StochasticGroup {
 public:
  using Tokens = std::vector<std::uint32_t>;

  // Both have an entry for each input of the batch, and must outlive the group's steps.
  AdaptiveGroup(const Setting& setting, std::span<AdaptiveTree> trees,
                std::span<const Tokens> forced)
      : StochasticGroup(setting),
        trees_(trees.subspan(setting.first_input)),
        forced_(forced.subspan(setting.first_input)) {}

  // Marks each input's leaves as drawn, once all have ended. Doing it again changes nothing.
  void hand_over() const;

 private:
  void merge_beams(const Logits&, ThreadWorkspaces&, Workspace&) override;
  void take_note(const Beam&, const Selection&, const Logits&, ThreadWorkspaces&,
                 Workspace&) override;

  const std::span<AdaptiveTree> trees_;
  const std::span<const Tokens> forced_;
  Column<NodeId> places_;  // in its tree, of each live prefix's node
  UndrawnMass undrawn_mass_;
  Column<std::uint32_t> ends_;         // of each parent's children in `chosen_`
  Column<UndrawnMass::Child> chosen_;  // for the beam at hand
};

}  // namespace sbs
