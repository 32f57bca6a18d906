#include "simd/instruction_sets.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace sbs {

bool cpu_runs(std::string_view name) {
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
  return name == "sse2" || (name == "avx2" && avx2) || (name == "avx512" && avx512);
#else
  return name == "neon";
#endif
}

}  // namespace sbs
