// BatchNorm through cuDNN. Each gives no work if the pass is beyond one of cuDNN's limits. The work
// fails at any error of cuDNN's, and then our own kernels can still do the pass.
#pragma once

#include "kernels/normalization/batch_norm.h"
#include "src_cuda/runtime/queue.h"

namespace mxop::cuda {

// The work refers to both arguments.
Work CudnnWork(BatchNormForward, const BatchNormArgs& args, const Stream& stream);
Work CudnnWork(BatchNormBackward, const BatchNormArgs& args, const Stream& stream);

}  // namespace mxop::cuda
