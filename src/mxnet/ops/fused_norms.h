// The operators that graph/fuse_norms.cc puts in the place of a normalization and its activation.
#pragma once

#include <mxnet/tuple.h>
#include <nnvm/node.h>

namespace mxop {

// They never reach a file, so their names and arguments are no format.
inline constexpr const char* kFusedPrefix = "_mxop_fused_";

void RegisterFusedNorms();

// True of their backward nodes too.
inline bool IsFusedNorm(const nnvm::NodeAttrs& attrs) {
  return attrs.op && attrs.op->name.find(kFusedPrefix) != std::string::npos;
}

// Whether PReLU has one slope, or one for each of the normalization's channels.
bool FusedSlopesFit(const nnvm::NodeAttrs& norm, const mxnet::TShape& data,
                    const mxnet::TShape& slopes);

}  // namespace mxop
