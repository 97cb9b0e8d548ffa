// A rewrite changes a symbol just before MXNet runs it on a CPU. The user's own symbol stays as it
// is. Each rewrite has a file in this folder, and a place in the list of rewrite.cc.
#pragma once

#include <mxnet/tuple.h>

#include <set>

#include "mxnet/graph/graph.h"

namespace mxop {

struct ShapeAndDType {
  mxnet::TShape shape;
  int dtype;
};

// What is known of how the graph will be run.
struct GraphUse {
  bool is_executor;                 // or else a hybridized block
  bool keeps_every_node;            // for a monitor, or for mirroring
  bool is_inlined;                  // a block so small that autograd records each of its operators
  std::set<std::string> constants;  // the inputs that get no gradient; a block's can never get one

  // Whether no backward pass will follow. Ask only when the answer would change the graph: a block
  // then keeps one graph for training and another for prediction.
  std::function<bool()> only_predicts;

  // What is known of some entries of the graph, in their order. Empty if inference fails.
  std::function<std::vector<ShapeAndDType>(const std::vector<nnvm::NodeEntry>&)> infer;
};

struct Rewrite {
  // A quick test of each node, so that a graph with nothing to rewrite costs nothing.
  bool (*may_apply)(const Graph& graph, const nnvm::ObjectPtr& node);

  // Returns whether it changed any node. The symbol keeps its inputs and outputs, in their order. A
  // new node may refuse other shapes in inference, and the user's symbol is then rewritten afresh.
  bool (*apply)(nnvm::Symbol& symbol, const GraphUse& use);

  // Stock's operators for a node that it has added. For any other node, an entry without a node.
  // It is null if neither autograd nor a user can get hold of a graph with such nodes.
  nnvm::NodeEntry (*undo)(const nnvm::ObjectPtr& node);
};

extern const Rewrite kTrackStatistics, kFuseLayers, kFuseNorms, kFuseChains;

}  // namespace mxop
