// Clipping many arrays at once.
#pragma once

#include "kernels/training/clip_global_norm.h"
#include "src_cuda/runtime/queue.h"

namespace mxop::cuda {

// Writes the norm to `norm`, which holds one value of `norm_dtype`: float32 or float64.
Work Clipping(const ClipGlobalNormArgs& args, DType norm_dtype, void* norm);

// Queues that work. Neither of these runs a self-test: see ClippingPasses.
void QueueClipping(const ClipGlobalNormArgs& args, DType norm_dtype, void* norm,
                   const Stream& stream);

// For arrays that are only part of those that `*norm` was taken over.
void ClipByNorm(const ClipGlobalNormArgs& args, const double* norm, const Stream& stream);

}  // namespace mxop::cuda
