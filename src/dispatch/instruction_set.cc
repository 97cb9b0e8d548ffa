#include <cpuid.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "dispatch/kernels.h"

namespace mxop::cpu {

// A build for the tests may leave some out.
extern "C" [[gnu::weak]] const Kernels mxop_kernels_baseline, mxop_kernels_avx2,
    mxop_kernels_avx512;

namespace {

bool HasAvx2() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (ecx & bit_F16C);
}

bool HasAvx512() {
  return HasAvx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

const Kernels& Choose() {
  const struct {
    const Kernels* kernels;
    bool runs_here;
  } best_first[] = {
      {&mxop_kernels_avx512, HasAvx512()},
      {&mxop_kernels_avx2, HasAvx2()},
      {&mxop_kernels_baseline, true},
  };
  const char* variable = std::getenv("MXOP_CPU");
  const std::string pinned = variable ? variable : "";
  for (const auto& [kernels, runs_here] : best_first) {
    if (!kernels || (pinned.empty() ? !runs_here : pinned != kernels->instruction_set)) continue;
    if (runs_here) return *kernels;
    throw std::runtime_error("MXOP_CPU is '" + pinned + "', which this processor cannot run");
  }
  throw std::runtime_error("MXOP_CPU is '" + pinned + "'; valid values: baseline, avx2, avx512");
}

}  // namespace

const Kernels& ActiveKernels() {
  static const Kernels& chosen = Choose();
  return chosen;
}

}  // namespace mxop::cpu
