#include "base/workers.hpp"
#include "bindings/bindings.hpp"
#include "simd/instruction_sets.hpp"
#include "simd/noise.hpp"
#include "simd/search/dispatch.hpp"

PYBIND11_MODULE(_core, module, pybind11::mod_gil_not_used()) {
  using namespace sbs;
  choose_kernels();
  module.attr("SIMD_SETTING") = simd_setting();
  import_numpy();

  module.def("instruction_set", [] { return kernels().name; });
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Kernels* supported : supported_kernels()) names.emplace_back(supported->name);
    return names;
  });
  // For _ufuncs, which would otherwise link a second copy of every kernel.
  module.attr("MAP_GUMBEL") =
      py::capsule(reinterpret_cast<void*>(kernels().map_gumbel), "MapGumbel");
  module.def("usable_cpus", usable_cpus);
  module.def("set_cpu_quota", [](std::size_t cpus) { cpu_quota = std::max<std::size_t>(cpus, 1); });
  module.attr("MAX_THREADS") = Workers::kMaxThreads;
  module.def(
      "spread_seed",
      [](std::uint64_t seed, std::uint64_t start, std::size_t count) {
        auto seeds = new_array<std::uint64_t>(count);
        std::uint64_t* out = seeds.mutable_data();
        for (std::size_t i = 0; i < count; ++i) out[i] = Noise::spread(seed, start + i);
        return seeds;
      },
      "seed"_a, "start"_a, "count"_a);

  bind_trie(module);
  bind_native_step(module);
  bind_results(module);
  bind_inputs(module);
  bind_search(module);
  bind_rounds(module);
  bind_adaptive_rounds(module);
  bind_estimates(module);
  bind_randomizer(module);
  bind_flat(module);
}
