// BatchNorm's passes, for the operators that are built on them.
#pragma once

#include "mxnet/binding/registry.h"

namespace mxop {

void DefineBatchNorm(Definition& definition);

bool BatchNormIsBlockedInStock(const Call& call, int data);

// A forward pass that also writes the variance that it used, in the dtype of the mean. On a GPU it
// writes only a batch's, and not through cuDNN.
Pass BatchNormForwardPass(void* variance);

// A backward pass that updates the moving variance from that one, since invstd has lost digits.
Pass BatchNormBackwardPass(void* variance);

// Makes the update that a training pass on a CPU left for later, unless another node has already
// done so in this backward pass. `mean` is the index of that pass's hidden mean among the call's
// inputs, and the moving mean and variance follow it.
void UpdateMovingStatistics(Call& call, int mean);

}  // namespace mxop
