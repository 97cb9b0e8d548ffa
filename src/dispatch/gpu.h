// Runs a kernel on a GPU, once its self-test has passed there.
#pragma once

#include "src_cuda/runtime/stream.h"

namespace mxop::cuda {

// Queues the kernel, after testing whatever it launches for the first time. Returns false, with no
// array changed, once its operator's self-test has failed on this device. MXOP_GPU_KERNEL defines
// it.
template <class Kernel>
bool Run(const typename Kernel::Args& args, const Stream& stream);

// Whether clipping passes its self-test, in every dtype. The first call runs it, on its own stream.
bool ClippingPasses(Gpu& gpu);

}  // namespace mxop::cuda
