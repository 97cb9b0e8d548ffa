// The CPU kernels as the rest of the library sees them. Everything in this folder but dispatch.cc
// is compiled once per instruction set, and each copy exports one table and nothing else.
#pragma once

#include "ops/batch_norm.h"
#include "ops/clip_global_norm.h"
#include "ops/l2_normalization.h"
#include "ops/normalize.h"
#include "ops/sample_norm.h"
#include "ops/to_normalized_tensor.h"
#include "ops/to_tensor.h"

namespace mxop::cpu {

// Results do not depend on `threads`, which is the most that a kernel may use.
template <class Args, class Result = void>
using Kernel = Result(const Args& args, int threads);

Kernel<L2NormalizationArgs> L2NormalizationForward, L2NormalizationBackward;
Kernel<BatchNormArgs> BatchNormForward, BatchNormBackward;
Kernel<SampleNormArgs> SampleNormForward, SampleNormBackward;
Kernel<NormalizeArgs> Normalize;
Kernel<ToTensorArgs> ToTensorForward, ToTensorBackward;
Kernel<ToNormalizedTensorArgs> ToNormalizedTensorForward, ToNormalizedTensorBackward;
Kernel<ClipGlobalNormArgs, double> ClipGlobalNorm;  // returns the norm

// For arrays that are only part of those that `norm` was taken over.
void ClipByNorm(const ClipGlobalNormArgs& args, double norm, int threads);

struct Kernels {
  const char* instruction_set;
  Kernel<L2NormalizationArgs>* l2_normalization_forward;
  Kernel<L2NormalizationArgs>* l2_normalization_backward;
  Kernel<BatchNormArgs>* batch_norm_forward;
  Kernel<BatchNormArgs>* batch_norm_backward;
  Kernel<SampleNormArgs>* sample_norm_forward;
  Kernel<SampleNormArgs>* sample_norm_backward;
  Kernel<NormalizeArgs>* normalize;
  Kernel<ToTensorArgs>* to_tensor_forward;
  Kernel<ToTensorArgs>* to_tensor_backward;
  Kernel<ToNormalizedTensorArgs>* to_normalized_tensor_forward;
  Kernel<ToNormalizedTensorArgs>* to_normalized_tensor_backward;
  Kernel<ClipGlobalNormArgs, double>* clip_global_norm;
  decltype(ClipByNorm)* clip_by_norm;
};

// The table that MXOP_CPU names, or else the best for this processor. The first call that
// succeeds decides; a bad MXOP_CPU throws std::runtime_error.
const Kernels& ActiveKernels();

}  // namespace mxop::cpu
