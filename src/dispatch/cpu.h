// Runs a kernel on the CPU, in the copy that was compiled for this processor.
#pragma once

#include "cpu/context.h"
#include "dispatch/kernel.h"

namespace mxop::cpu {

// Spelled as in MXOP_CPU and in the build.
enum class InstructionSet { baseline, avx2, avx512 };
inline constexpr const char* kInstructionSetNames[] = {"baseline", "avx2", "avx512"};

// The one that MXOP_CPU names, or else the best for this processor. The first call that succeeds
// decides; a bad MXOP_CPU throws std::runtime_error.
InstructionSet ActiveInstructionSet();

// MXOP_CPU_KERNEL defines it. It is weak because a build may leave out instruction sets.
template <class Kernel, InstructionSet>
[[gnu::weak]] void Entry(const typename Kernel::Args& args, Context& context);

template <class Kernel>
void Run(const typename Kernel::Args& args, Context& context,
         InstructionSet widest = InstructionSet::avx512) {
  using Set = InstructionSet;
  static const decltype(&Entry<Kernel, Set::baseline>) entries[] = {
      Entry<Kernel, Set::baseline>, Entry<Kernel, Set::avx2>, Entry<Kernel, Set::avx512>};
  const Set active = ActiveInstructionSet();
  entries[int(widest < active && entries[int(widest)] ? widest : active)](args, context);
}

}  // namespace mxop::cpu
