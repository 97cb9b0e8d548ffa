#include "dispatch/cpu.h"

#include <cpuid.h>

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

namespace mxop::cpu {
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

InstructionSet Choose() {
  const bool runs_here[] = {true, HasAvx2(), HasAvx512()};
  const char* variable = std::getenv("MXOP_CPU");
  const std::string pinned = variable ? variable : "";
  for (int set = std::size(runs_here) - 1; set >= 0; --set) {
    const char* name = kInstructionSetNames[set];
    if (!std::strstr(MXOP_BUILT_INSTRUCTION_SETS, name)) continue;
    if (pinned.empty() ? !runs_here[set] : pinned != name) continue;
    if (runs_here[set]) return InstructionSet(set);
    throw std::runtime_error("MXOP_CPU is '" + pinned + "', which this processor cannot run");
  }
  throw std::runtime_error("MXOP_CPU is '" + pinned + "'; valid values: baseline, avx2, avx512");
}

}  // namespace

InstructionSet ActiveInstructionSet() {
  static const InstructionSet chosen = Choose();
  return chosen;
}

}  // namespace mxop::cpu
