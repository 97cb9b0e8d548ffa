// The operators that fuse_norms.cc puts in the place of a normalization and its activation.
#pragma once

#include "mxnet/graph/plan.h"

namespace mxop {

// The members are the normalization, perhaps an addition, and the activation.
nnvm::NodeEntry FusedNorm(const Gathered& gathered);

// Whether PReLU has one slope, or one for each of the normalization's channels.
bool FusedSlopesFit(const nnvm::NodeAttrs& norm, const mxnet::TShape& data,
                    const mxnet::TShape& slopes);

}  // namespace mxop
