// BatchNorm through cuDNN. Each gives no work if the pass is beyond one of cuDNN's limits.
#pragma once

#include "ops/batch_norm.h"
#include "src_cuda/runtime/queue.h"

namespace mxop::cuda {

// The work refers to both arguments.
Work CudnnForward(const BatchNormArgs& args, const Stream& stream);
Work CudnnBackward(const BatchNormArgs& args, const Stream& stream);

}  // namespace mxop::cuda
