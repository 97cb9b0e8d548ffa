// The kernels that no GPU runs. Each has the type `Args` and declares
// `static void Run(const Args&, int threads)`, which a file in cpu_only/ defines. The build
// compiles that folder once per instruction set.
#pragma once

#include "kernels/activation.h"
#include "ops/all.h"
#include "ops/copies.h"
#include "ops/elementwise.h"
#include "ops/mean_and_variance.h"
#include "ops/norm.h"
#include "ops/softmax.h"
#include "ops/updates.h"

namespace mxop {

template <class Kernel>
struct OnCpu {
  using Args = typename Kernel::Args;
  static void Run(const Args& args, int threads);
};

using CpuOnlyKernels = KernelList<ActivationForward, ActivationBackward, UpdateWeights, CopyRows,
                                  FillWithZeros, MapCurve, BroadcastBackward, OnCpu<SoftmaxForward>,
                                  OnCpu<SoftmaxBackward>, OnCpu<Norm>, OnCpu<MeanAndVariance>>;

}  // namespace mxop
