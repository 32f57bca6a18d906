// A search in progress, as Python drives it.
#pragma once

#include <utility>

#include "batch/native.hpp"
#include "bindings/inputs.hpp"
#include "bindings/logits_view.hpp"
#include "bindings/results.hpp"
#include "search/workspace.hpp"

namespace sbs {

class Search {
 public:
  template <class MakeBeam>
  Search(std::shared_ptr<Setup> setup, const MakeBeam& make_beam)
      : setup_(std::move(setup)),
        beams_(make_beams(make_beam)),
        lockstep_(beams_),
        team_(setup_->threads) {}

  // A round that takes a sampler to `total` leaves.
  Search(std::shared_ptr<Sampling> sampling, std::size_t total)
      : Search(sampling->setup, [&](const Setup& setup, std::size_t i) {
          const DrawnTree& tree = sampling->trees()[i];
          const std::size_t k = total - std::min(total, tree.leaves().size());
          return std::make_unique<StochasticBeam>(setup.rules, setup.input(i, k), sampling->options,
                                                  sampling->seeds[i], &tree);
        }) {
    round_ = ++sampling->rounds;
    sampling_ = std::move(sampling);
    total_ = total;
  }

  // (last, inputs, parents, parents again) for each row, or None when the search is done.
  py::object rows() {
    const Exclusive use(*this);
    return describe_rows();
  }

  py::object advance(std::size_t depth, py::handle logits,
                     const std::optional<DenseArray<bool>>& done) {
    const Exclusive use(*this);
    require_running();
    require(depth == lockstep_.depth(), "an earlier step was cut short; start a new search");
    LogitsView view(logits);
    require(view.rows == lockstep_.row_count(), "logits must have one row for each beam");
    if (done) {
      require(static_cast<std::size_t>(done->size()) == view.rows, "one done flag for each row");
      // A copy, since the merge reads each flag more than once and they must not change.
      const auto* flags = reinterpret_cast<const std::uint8_t*>(done->data());
      done_.assign(flags, flags + view.rows);
      view.logits.done = done_.data();
    }
    {
      // At depth 0 the work lies in the k children rather than in the one row.
      const double children = lockstep_.depth() == 0 ? beams_[0]->input().k : 0;
      const CoreCall call(view.rows * (row_nanoseconds(view.logits.first.size) + 60 * children));
      lockstep_.advance(view.logits, team_, team_.lead());
      if (lockstep_.done()) team_.workers.dismiss();
    }
    complete_ = lockstep_.done();
    return describe_rows();
  }

  void cut_off() {
    const Exclusive use(*this);
    if (complete_) return;
    require_running();
    lockstep_.cut_off();
    team_.workers.dismiss();
    complete_ = true;
  }

  std::size_t depth() {
    const Exclusive use(*this);
    return lockstep_.depth();
  }

  py::object tokens(std::size_t depth) {
    const Exclusive use(*this);
    if (complete_ || depth != lockstep_.depth()) return py::none();
    py::array_t<std::int64_t> tokens({lockstep_.row_count(), depth});
    lockstep_.write_tokens(tokens.mutable_data());
    return tokens;
  }

  void run_natively(const sbs_native_step& step,
                    const std::optional<DenseArray<std::uint8_t>>& state) {
    const Exclusive use(*this);
    if (complete_) return;
    require_running();
    require(lockstep_.depth() == 0, "a native step must run the whole search");
    NativeStates states;
    if (state) {
      require(state->ndim() == 2 && static_cast<std::size_t>(state->shape(0)) == beams_.size(),
              "one row of state for each input");
      states = {reinterpret_cast<const std::byte*>(state->data()),
                static_cast<std::size_t>(state->shape(1))};
    }
    ran_natively_ = true;
    {
      CoreCall call;
      complete_ = decode_natively(beams_, step, states, setup_->threads,
                                  [&] { return call.interrupted(); });
    }
    if (!complete_) throw py::error_already_set();
  }

  // (leaves, threshold, tree) for each input.
  py::list results() {
    const Exclusive use(*this);
    require(complete_, "the search is not done");
    py::list results;
    for (const auto& beam : beams_) {
      const auto* stochastic = dynamic_cast<const StochasticBeam*>(beam.get());
      results.append(py::make_tuple(export_leaves(beam->history(), beam->leaves()),
                                    stochastic ? stochastic->threshold() : -kInfinity,
                                    export_tree(*beam)));
    }
    return results;
  }

  // Hands a finished round's leaves to its sampler.
  void absorb() {
    const Exclusive use(*this);
    require(complete_ && sampling_ && round_ == sampling_->rounds,
            "not the sampler's latest round");
    ++sampling_->rounds;
    for (std::size_t i = 0; i < beams_.size(); ++i) {
      const auto& beam = static_cast<const StochasticBeam&>(*beams_[i]);
      sampling_->drawn[i].absorb(beam.history(), beam.traces(), beam.leaves());
    }
    sampling_->found = total_;
  }

  // Ends the threads now, since a traceback can keep a failed search alive for long.
  void dismiss_threads() {
    const Exclusive use(*this);
    team_.workers.dismiss();
  }

 private:
  // Taken and given up while the GIL is held.
  class Exclusive {
   public:
    explicit Exclusive(Search& search) : in_use_(search.in_use_) {
      if (std::exchange(in_use_, true))
        throw std::runtime_error("another thread is using this search");
    }
    ~Exclusive() { in_use_ = false; }

   private:
    bool& in_use_;
  };

  template <class MakeBeam>
  std::vector<std::unique_ptr<Beam>> make_beams(const MakeBeam& make_beam) const {
    std::vector<std::unique_ptr<Beam>> beams(setup_->size());
    for (std::size_t i = 0; i < beams.size(); ++i) beams[i] = make_beam(*setup_, i);
    return beams;
  }

  void require_running() const { require(!complete_ && !ran_natively_, "the search is over"); }

  py::object describe_rows() const {
    if (complete_) return py::none();
    const std::size_t count = lockstep_.row_count();
    py::array_t<std::int64_t> rows({std::size_t{4}, count});
    std::int64_t* out = rows.mutable_data();
    lockstep_.write_last(out);
    lockstep_.write_inputs(out + count);
    lockstep_.write_parents(out + 2 * count);
    lockstep_.write_parents(out + 3 * count);
    return rows;
  }

  std::shared_ptr<Setup> setup_;
  std::shared_ptr<Sampling> sampling_;
  std::size_t round_ = 0, total_ = 0;
  std::vector<std::unique_ptr<Beam>> beams_;
  Lockstep lockstep_;
  Team team_;
  std::vector<std::uint8_t> done_;
  bool complete_ = lockstep_.done(), ran_natively_ = false, in_use_ = false;
};

}  // namespace sbs
