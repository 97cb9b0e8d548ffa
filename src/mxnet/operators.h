// The one list of operators. Python asks the library for it.
#pragma once

#include "mxnet/registry.h"

namespace mxop {

extern const Operator kToNormalizedTensor, kL2Normalization, kBatchNorm, kNormalize, kToTensor,
    kLayerNorm, kInstanceNorm, kGroupNorm;

// One that replaces nothing comes first, while the operator whose arguments it borrows is stock's.
inline const Operator* const kOperators[] = {&kToNormalizedTensor, &kL2Normalization, &kBatchNorm,
                                             &kNormalize,          &kToTensor,        &kLayerNorm,
                                             &kInstanceNorm,       &kGroupNorm};

}  // namespace mxop
