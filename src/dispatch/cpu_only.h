// The kernels that no GPU runs. Each has the type `Args` and declares
// `static void Run(const Args&, int threads)`, which a file in cpu_only/ defines. The build
// compiles that folder once per instruction set.
#pragma once

#include "ops/activation.h"
#include "ops/all.h"
#include "ops/copies.h"
#include "ops/elementwise.h"
#include "ops/updates.h"

namespace mxop {

using CpuOnlyKernels = KernelList<ActivationForward, ActivationBackward, UpdateWeights, CopyRows,
                                  FillWithZeros, MapCurve, BroadcastBackward>;

}  // namespace mxop
