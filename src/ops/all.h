// Every kernel. A kernel is one pass of an operator: a struct with the type `Args`, and a function
// Run(args, backend) that serves each device (core/backend.h).
#pragma once

#include "ops/batch_norm.h"
#include "ops/images.h"
#include "ops/l2_normalization.h"
#include "ops/moments.h"
#include "ops/norm.h"
#include "ops/sample_norm.h"
#include "ops/softmax.h"

namespace mxop {

template <class... Kernels>
struct KernelList {};

using AllKernels =
    KernelList<L2NormalizationForward, L2NormalizationBackward, BatchNormForward, BatchNormBackward,
               BatchNormUpdate, SampleNormForward, SampleNormBackward, Normalize, Transpose,
               SoftmaxForward, SoftmaxBackward, Norm, MeanAndVariance>;

}  // namespace mxop
