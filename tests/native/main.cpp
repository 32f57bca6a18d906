#include <cstdio>
#include <vector>

#include "check.hpp"
#include "model/dispatch.hpp"
#include "simd/search/dispatch.hpp"

namespace {

auto& tests() {
  static std::vector<std::pair<const char*, void (*)()>> added;
  return added;
}

}  // namespace

bool add_test(const char* name, void (*test)()) {
  tests().emplace_back(name, test);
  return true;
}

int main() {
  int failures = 0;
  for (const sbs::Kernels* kernels : sbs::supported_kernels()) {
    sbs::chosen_kernels = kernels;
    sbs::choose_model_kernels(kernels->name);
    for (const auto& [name, test] : tests()) {
      try {
        test();
        std::printf("ok    %s %s\n", kernels->name, name);
      } catch (const std::exception& error) {
        std::printf("FAIL  %s %s: %s\n", kernels->name, name, error.what());
        ++failures;
      }
    }
  }
  return failures > 0 || tests().empty() || sbs::supported_kernels().empty();
}
