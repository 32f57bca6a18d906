#include "simd/instruction_sets.hpp"

#include <cstdlib>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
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
  if (name == "avx512vnni") return avx512 && __builtin_cpu_supports("avx512vnni");
  if (name == "avxvnni")
    return avx2 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
  return name == "sse2" || (name == "avx2" && avx2) || (name == "avx512" && avx512);
#elif defined(__linux__)
  return name == "neon" || (name == "neondot" && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP));
#else
  return name == "neon" || name == "neondot";  // as all of Apple's CPUs do
#endif
}

const std::string& simd_setting() {
  static const char* const variable = std::getenv("SBS_FAST_SIMD");
  static const std::string setting = variable ? variable : "";
  return setting;
}

std::string without_dot_products(const std::string& name) {
  if (!cpu_runs(name)) return name;  // so that choosing it fails
  return name == "avx512vnni" ? "avx512"
         : name == "avxvnni"  ? "avx2"
         : name == "neondot"  ? "neon"
                              : name;
}

}  // namespace sbs
