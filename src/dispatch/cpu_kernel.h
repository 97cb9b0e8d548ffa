// For kernels/FAMILY/NAME_cpu.cc, which the build compiles once for each instruction set.
#pragma once

#include "dispatch/cpu.h"

namespace mxop::cpu {

// A kernel that serves both devices also needs its definition, in dispatch/cpu_backend.h.
class Backend;

template <class Kernel, InstructionSet>
void Entry(const typename Kernel::Args& args, Context& context) {
  std::conditional_t<kIsCpuOnly<Kernel>, Context&, Backend> device{context};
  Kernel::Run(args, device);
}

}  // namespace mxop::cpu

// Use it in the namespace mxop.
#define MXOP_CPU_KERNEL(Kernel)                                                                    \
  template void cpu::Entry<Kernel, cpu::InstructionSet::MXOP_INSTRUCTION_SET>(const Kernel::Args&, \
                                                                              cpu::Context&)
