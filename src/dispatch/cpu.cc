// Compiled once per instruction set. Each copy exports its table and nothing else.
#include "cpu/backend.h"
#include "cpu/clip.h"
#include "dispatch/kernels.h"

namespace mxop::cpu {
namespace {

template <class Kernel>
void RunOne(const void* args, int threads) {
  Backend backend(threads);
  Kernel::Run(*static_cast<const typename Kernel::Args*>(args), backend);
}

template <class Kernel>
void RunCpuOnly(const void* args, int threads) {
  Kernel::Run(*static_cast<const typename Kernel::Args*>(args), threads);
}

template <class... Kernels, class... CpuOnly>
auto Find(KernelList<Kernels...>, KernelList<CpuOnly...>, int index) {
  static constexpr void (*kTable[])(const void*, int) = {RunOne<Kernels>...,
                                                         RunCpuOnly<CpuOnly>...};
  return kTable[index];
}

void Run(int index, const void* args, int threads) {
  Find(AllKernels(), CpuOnlyKernels(), index)(args, threads);
}

}  // namespace

// The build renames this to mxop_kernels_<instruction set>.
extern "C" const Kernels mxop_kernels = {MXOP_INSTRUCTION_SET, Run, ClipGlobalNorm, ClipByNorm};

}  // namespace mxop::cpu
