// The node for a layer of layer.h, or for the two or three of an inverted bottleneck.
#pragma once

#include "mxnet/graph/layer.h"

namespace mxop {

inline constexpr char kFusedLayer[] = "_mxop_fused_layer";

// With `follows_stock`, its output may be blocked where stock's is.
nnvm::NodeEntry FusedLayer(const Gathered& gathered, bool follows_stock);

// The call has the attributes of such a node.
void RunFusedLayer(Call& call);

}  // namespace mxop
