// Runs the kernels of ops/all.h. Each device has a table of them, in the order of that list.
#pragma once

#include "dispatch/cpu_only.h"
#include "ops/all.h"
#include "ops/clip_global_norm.h"

namespace mxop {

template <class Kernel, class... Kernels>
constexpr int IndexIn(KernelList<Kernels...>) {
  static_assert((std::is_same_v<Kernel, Kernels> || ...), "the kernel is missing from ops/all.h");
  int index = 0;
  ((!std::is_same_v<Kernel, Kernels> && ++index) && ...);
  return index;
}

template <class... First, class... Second>
KernelList<First..., Second...> Join(KernelList<First...>, KernelList<Second...>);

template <class Kernel>
constexpr int kIndexOf = IndexIn<Kernel>(decltype(Join(AllKernels(), CpuOnlyKernels()))());

namespace cpu {

// One for each instruction set. Results do not depend on `threads`, which is the most to use.
struct Kernels {
  const char* instruction_set;
  void (*run)(int index, const void* args, int threads);
  double (*clip_global_norm)(const ClipGlobalNormArgs& args, int threads);  // returns the norm
  void (*clip_by_norm)(const ClipGlobalNormArgs& args, double norm, int threads);
};

// The table that MXOP_CPU names, or else the best for this processor. The first call that
// succeeds decides; a bad MXOP_CPU throws std::runtime_error.
const Kernels& ActiveKernels();

}  // namespace cpu

}  // namespace mxop
