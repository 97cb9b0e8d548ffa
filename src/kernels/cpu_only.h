// The kernels that no GPU runs. Each has the type `Args` and declares
// `static void Run(const Args&, int threads)`, which a file in cpu_only/ defines. The build compiles
// that folder once per instruction set.
#pragma once

#include "ops/all.h"

namespace mxop {

using CpuOnlyKernels = KernelList<>;

}  // namespace mxop
