// BatchNorm's passes, for the operators that are built on them.
#pragma once

#include "mxnet/registry.h"

namespace mxop {

void DefineBatchNorm(Definition& definition);

// A forward pass on a CPU that also writes the variance that it used, in the dtype of the mean.
Pass BatchNormGivingVariance(void* variance);

}  // namespace mxop
