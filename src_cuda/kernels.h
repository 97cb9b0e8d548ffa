// The GPU operators as the rest of the library sees them. Every pointer to an array is a device's.
// Each function only queues work, and its inputs may overlap its output in any way.
#pragma once

#include "ops/batch_norm.h"
#include "ops/clip_global_norm.h"
#include "ops/l2_normalization.h"
#include "ops/normalize.h"
#include "ops/sample_norm.h"
#include "ops/to_normalized_tensor.h"
#include "ops/to_tensor.h"
#include "src_cuda/stream.h"

namespace mxop::cuda {

void L2NormalizationForward(const L2NormalizationArgs& args, const Stream& stream);
void L2NormalizationBackward(const L2NormalizationArgs& args, const Stream& stream);

// With `cudnn`, the pass goes through cuDNN unless it is beyond one of cuDNN's limits.
void BatchNormForward(const BatchNormArgs& args, bool cudnn, const Stream& stream);
void BatchNormBackward(const BatchNormArgs& args, bool cudnn, const Stream& stream);

void SampleNormForward(const SampleNormArgs& args, const Stream& stream);
void SampleNormBackward(const SampleNormArgs& args, const Stream& stream);

void Normalize(const NormalizeArgs& args, const Stream& stream);
void ToTensorForward(const ToTensorArgs& args, const Stream& stream);
void ToTensorBackward(const ToTensorArgs& args, const Stream& stream);
void ToNormalizedTensorForward(const ToNormalizedTensorArgs& args, const Stream& stream);
void ToNormalizedTensorBackward(const ToNormalizedTensorArgs& args, const Stream& stream);

// Writes the norm to `norm`, which holds one value of `norm_dtype`: float32 or float64.
void ClipGlobalNorm(const ClipGlobalNormArgs& args, DType norm_dtype, void* norm,
                    const Stream& stream);

// For arrays that are only part of those that `*norm` was taken over.
void ClipByNorm(const ClipGlobalNormArgs& args, const double* norm, const Stream& stream);

}  // namespace mxop::cuda
