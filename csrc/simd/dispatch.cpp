#include "simd/dispatch.hpp"

#include <cstdlib>
#include <stdexcept>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace sbs {

extern const Kernels avx512_kernels, avx2_kernels, sse2_kernels, neon_kernels;

const Kernels* chosen_kernels = nullptr;

std::vector<const Kernels*> supported_kernels() {
#if defined(__x86_64__)
  // Every feature that CMakeLists.txt names for a kernel file, and those that they imply.
  unsigned eax, ebx, ecx = 0, edx;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  constexpr unsigned kBesideAvx2 =
      bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_AVX | bit_FMA | bit_F16C;
  const bool avx2 = (ecx & kBesideAvx2) == kBesideAvx2 && __builtin_cpu_supports("avx2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  std::vector<const Kernels*> supported;
  if (avx512) supported.push_back(&avx512_kernels);
  if (avx2) supported.push_back(&avx2_kernels);
  supported.push_back(&sse2_kernels);
  return supported;
#else
  return {&neon_kernels};
#endif
}

void choose_kernels() {
  const char* setting = std::getenv("SBS_FAST_SIMD");
  const std::string wanted = setting ? setting : "";
  std::string names;
  for (const Kernels* candidate : supported_kernels()) {
    if (wanted.empty() || wanted == candidate->name) {
      chosen_kernels = candidate;
      return;
    }
    names += (names.empty() ? "" : ", ") + std::string(candidate->name);
  }
  throw std::runtime_error("SBS_FAST_SIMD is '" + wanted + "', but this CPU runs only " + names);
}

}  // namespace sbs
