// From MXNet's GPU contexts to the devices and streams of src_cuda.
#pragma once

#include <mxnet/base.h>
#include <mxnet/resource.h>

#include "src_cuda/runtime/stream.h"

namespace mxop {

// Starts the device at the first call. If it cannot, says why once, and returns null from then on.
// Starting no sooner keeps loading free of CUDA, which a process must not touch before it forks.
cuda::Gpu* StartedGpu(const mxnet::Context& context);

inline constexpr char kFailedSelfTest[] = "mxop's kernels did not pass their self-test on this GPU";

// A reason for the report, or null if the device has started, and `passes` where that is given.
const char* WhyStockServes(const mxnet::Context& context,
                           const std::function<bool(cuda::Gpu&)>& passes = {});

cuda::Stream StreamOf(cuda::Gpu& gpu, const mxnet::RunContext& run,
                      const mxnet::Resource& temp_space);

// MXNet's engine takes a job's results as ready when its worker thread returns from the job. So
// MXNet ends each GPU operator with this wait, and a job that is not an operator must do the same.
void FinishGpuJob(const mxnet::RunContext& run);

}  // namespace mxop
