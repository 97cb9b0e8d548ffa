// A rewrite changes a symbol just before MXNet runs it on a CPU. The user's own symbol stays as it
// is. Each rewrite has a file in this folder, and a place in the list of rewrite.cc.
#pragma once

#include "mxnet/graph/gate.h"

namespace mxop {

struct Rewrite {
  // A quick test of each node, so that a graph with nothing to rewrite costs nothing.
  bool (*may_apply)(const Graph& graph, const nnvm::ObjectPtr& node);

  // Returns whether it changed any node, of those that the gate admits. The symbol keeps its inputs
  // and outputs, in their order. A new node may refuse other shapes and dtypes in inference, and
  // the user's symbol is then rewritten afresh.
  bool (*apply)(nnvm::Symbol& symbol, Gate& gate);

  // Stock's operators for a node that it has added. For any other node, an entry without a node.
  // It is null if neither autograd nor a user can get hold of a graph with such nodes.
  nnvm::NodeEntry (*undo)(const nnvm::ObjectPtr& node);
};

// Before all rewrites, since the gate finds the gradients of what is left. Returns whether there
// were any.
bool MergeDuplicates(nnvm::Symbol& symbol);

extern const Rewrite kTrackStatistics, kUnjoinParameters, kFuseLayers, kFuseNorms, kFuseChains,
    kHideLayouts;

}  // namespace mxop
