#include "batch/search.hpp"

#include <functional>

#include "search/likeliest.hpp"

namespace sbs {
namespace {

std::shared_ptr<Setup> make_setup(std::vector<std::uint32_t> max_lengths,
                                  std::vector<std::int32_t> start_tokens,
                                  std::vector<std::uint32_t> end_tokens, std::uint32_t min_length,
                                  double temperature, std::optional<double> mask_below,
                                  std::shared_ptr<Trie> constraint, bool record,
                                  std::size_t threads) {
  require(max_lengths.size() == start_tokens.size(), "one start token for each input");
  require(temperature > 0, "temperature must be above 0");
  if (constraint) constraint->check_end_tokens(end_tokens);
  Rules rules{
      make_softmax(temperature), mask_below ? Masks::below(*mask_below) : Masks::usual(temperature),
      std::move(end_tokens),     min_length,
      std::move(constraint),     record};
  return std::make_shared<Setup>(
      Setup{std::move(rules), std::move(max_lengths), std::move(start_tokens), threads});
}

void bind_setup(py::module_& module) {
  py::enum_<LikeliestBeam::Stopping>(module, "Stopping")
      .value("at_once", LikeliestBeam::Stopping::at_once)
      .value("when_behind", LikeliestBeam::Stopping::when_behind)
      .value("when_hopeless", LikeliestBeam::Stopping::when_hopeless);
  bind_class<Setup, std::shared_ptr<Setup>>(module, "Setup")
      .def(py::init(&make_setup))
      .def("likeliest", [](std::shared_ptr<Setup> self, std::size_t k, double length_penalty,
                           bool normalize, LikeliestBeam::Stopping stopping) {
        require(self && k > 0, "k must be at least 1");
        const LikeliestBeam::Options options{length_penalty, normalize, stopping};
        return std::make_unique<Search>(std::move(self), [&](const Setup& setup, std::size_t i) {
          return std::make_unique<LikeliestBeam>(setup.rules, setup.input(i, k), options);
        });
      });
}

void bind_sampling(py::module_& module) {
  bind_class<Sampling, std::shared_ptr<Sampling>>(module, "Sampling")
      .def(py::init([](std::shared_ptr<Setup> setup, std::vector<std::uint64_t> seeds,
                       std::size_t top_k, double top_p, double min_p) {
        require(setup && seeds.size() == setup->size(), "one seed for each input");
        return Sampling{std::move(setup), std::move(seeds), {{top_k, top_p, min_p}}};
      }))
      .def_readonly("found", &Sampling::found)
      .def("search",
           [](const Sampling& self, std::size_t k) {
             require(k > 0, "k must be at least 1");
             return std::make_unique<Search>(self.setup, [&](const Setup& setup, std::size_t i) {
               return std::make_unique<StochasticBeam>(setup.rules, setup.input(i, k), self.options,
                                                       self.seeds[i]);
             });
           })
      .def("resume",
           [](std::shared_ptr<Sampling> self, std::size_t total) {
             require(self != nullptr, "no sampler");
             return std::make_unique<Search>(std::move(self), total);
           })
      .def("results",
           [](Sampling& self, std::size_t begin, std::size_t end) {
             return self.for_trees(end, [&](const DrawnTree& tree, std::size_t count) {
               const auto leaves = tree.leaves().first(count).subspan(std::min(begin, count));
               return py::make_tuple(export_leaves(tree.history(), leaves),
                                     tree.threshold_after(count), py::none());
             });
           })
      .def("thresholds",
           [](Sampling& self, std::size_t count) {
             return self.for_trees(count, std::mem_fn(&DrawnTree::threshold_after));
           })
      .def("masses", [](Sampling& self, std::size_t count) {
        return self.for_trees(count, std::mem_fn(&DrawnTree::mass_after));
      });
}

}  // namespace

void bind_search(py::module_& module) {
  bind_class<Search>(module, "Search")
      .def("rows", &Search::rows)
      .def("advance", &Search::advance)
      .def("cut_off", &Search::cut_off)
      .def("depth", &Search::depth)
      .def("tokens", &Search::tokens)
      .def("run_natively", &Search::run_natively)
      .def("results", &Search::results)
      .def("absorb", &Search::absorb)
      .def("dismiss_threads", &Search::dismiss_threads);
  bind_setup(module);
  bind_sampling(module);
}

}  // namespace sbs
