// Runs a kernel on a GPU, once its operator's self-test has passed there.
#pragma once

#include "core/dtype.h"
#include "src_cuda/runtime/stream.h"

namespace mxop::cuda {

// Queues the kernel. Returns false, with no array changed, if its operator's self-test fails on
// this device in this dtype. All of an operator's kernels then do. MXOP_GPU_KERNEL defines it.
template <class Kernel>
bool Run(const typename Kernel::Args& args, const Stream& stream);

// The same answer, for those who must know it before they have any arrays.
bool BatchNormPasses(Gpu& gpu, DType dtype);
bool ClippingPasses(Gpu& gpu);

}  // namespace mxop::cuda
