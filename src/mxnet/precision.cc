#include "mxnet/precision.h"

#include <cpuid.h>

#include <cstdio>
#include <stdexcept>

#include "dispatch/cpu.h"
#include "mxnet/settings.h"

// Whether the kernels that are in use can. For `mxop doctor` too.
extern "C" int mxop_has_bfloat16() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
  constexpr unsigned kAvx512Bf16 = 1 << 5;
  return mxop::cpu::ActiveInstructionSet() == mxop::cpu::InstructionSet::avx512 &&
         eax & kAvx512Bf16;
}

extern "C" int mxop_rounds_products() { return mxop::RoundsProducts(); }

bool mxop::RoundsProducts() {
  static const bool rounds = [] {
    const std::string word = SettingWord("MXOP_PRECISION");
    if (word.empty() || word == "float32" || word == "fp32" || word == "f32") return false;
    if (word != "bfloat16" && word != "bf16") {
      throw std::runtime_error(std::string("MXOP_PRECISION is '") + std::getenv("MXOP_PRECISION") +
                               "'; valid values: float32, bfloat16");
    }
    if (mxop_has_bfloat16()) return true;
    std::fputs("mxop: MXOP_PRECISION=bfloat16 needs AVX512-BF16, so products stay float32\n",
               stderr);
    return false;
  }();
  return rounds;
}
