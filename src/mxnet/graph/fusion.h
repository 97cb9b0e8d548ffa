// Rewrites a symbol so that a normalization and what follows it are one operator of fused_norms.h.
#pragma once

#include <mxnet/tuple.h>

#include <optional>

#include "mxnet/graph/graph.h"

namespace mxop {

struct ShapeAndDType {
  mxnet::TShape shape;
  int dtype;
};

// What is known of some entries of the graph, in their order. Empty if inference fails.
using Inference = std::function<std::vector<ShapeAndDType>(const std::vector<nnvm::NodeEntry>&)>;

bool HasChainsToFuse(const Graph& graph);

// Changes the symbol's nodes. Its inputs and outputs stay the same, in the same order. A fused node
// refuses shapes for which it would have to broadcast, and the symbol must then be fused afresh.
// For an executor that `only_predicts`, it leaves the BatchNorms that MXNet folds into
// convolutions. Returns whether it fused anything.
bool Fuse(nnvm::Symbol& symbol, const Inference& infer, bool only_predicts);

// The operators that a fused node stands for, on its inputs.
nnvm::NodeEntry Unfused(const nnvm::ObjectPtr& fused);

}  // namespace mxop
