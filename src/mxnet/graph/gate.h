// All that a rewrite may assume of a graph, and the one test of whether it may touch a node.
//
// The facts come from MXNet's own rules, applied to the user's graph. Whatever those leave unknown
// keeps a node as the user wrote it.
#pragma once

#include <mxnet/tuple.h>

#include <map>
#include <set>

#include "mxnet/graph/graph.h"

namespace mxop {

// The inputs of a graph, as MXSymbolInferShapeEx takes them. A dtype or a storage type of -1 is the
// one that the variable declares. Laid out as in mxop/_patches/rewriting.py.
struct GraphInputs {
  uint32_t count, shape_count;  // those that have a shape come first
  const char** names;
  const uint32_t* shape_starts;
  const int *shapes, *dtypes, *storages;
};

// How the graph will be run. Laid out as in mxop/_patches/rewriting.py.
struct GraphUse {
  GraphInputs inputs;
  uint32_t constant_count;
  const char** constants;  // the inputs that get no gradient; a block's can never get one
  bool is_executor;        // or else a hybridized block
  bool keeps_every_node;   // for a monitor, or for mirroring
  bool is_inlined;         // a block so small that autograd records each of its operators
  bool only_predicts;      // it runs in predict mode, and no backward pass follows
  bool depends_on_mode;    // a result: whether any rewrite asked for only_predicts
};

// Whether MXNet's inference accepts these shapes and dtypes for the symbol.
bool AcceptsInputs(const nnvm::Symbol& symbol, const GraphInputs& inputs);

class Gate {
 public:
  struct Facts {
    mxnet::TShape shape;
    int dtype = -1;
    int storage = mxnet::kUndefinedStorage;
    bool gets_gradient = false;
    bool may_get_sparse_gradient = false;

    // Not if it is empty.
    bool has_shape() const;
    bool is_dense() const { return storage == mxnet::kDefaultStorage; }
  };

  Gate(const nnvm::Symbol& symbol, GraphUse& use);

  const Facts& Of(const nnvm::NodeEntry& entry) const;

  // Whether the node may become part of an operator that has no backward pass: its inputs and its
  // first output are dense, and of known dtypes.
  bool AdmitsForPrediction(const nnvm::ObjectPtr& node) const;

  // The same, for one that has. The node must also get a gradient, and only dense ones may flow.
  // MXNet skips most backward passes whose gradient is known to be zero, as behind BlockGrad. A
  // fused one would run, and multiply that zero by derivatives that may be infinite.
  bool Admits(const nnvm::ObjectPtr& node) const;

  // Whether those arrays are all float32, with known shapes that are not empty.
  bool IsAllFloat32(const nnvm::ObjectPtr& node) const;

  // Whether any gradient comes back through this input of the node.
  bool PassesGradient(const Graph::Reader& reader) const {
    return passes_gradient_.count({reader.node, reader.input});
  }

  bool IsConstant(const nnvm::ObjectPtr& variable) const;

  // Ask only when the answer would change the graph. A block then keeps one graph for training and
  // another for prediction, and an executor changes to the user's graph if it is asked to train.
  bool OnlyPredicts() { return use_.depends_on_mode = true, use_.only_predicts; }

  const GraphUse& use() const { return use_; }

  // Gives the output of a new node the facts of the entry whose place it takes.
  void Equate(const nnvm::NodeEntry& made, const nnvm::NodeEntry& replaced) {
    facts_.try_emplace({made.node, made.index}, Of(replaced));
  }

  // ReplaceNodes, and Equate for each.
  void Replace(nnvm::Symbol& symbol,
               const std::function<nnvm::NodeEntry(const nnvm::ObjectPtr&)>& replace);

 private:
  Facts& At(const nnvm::NodeEntry& entry) { return facts_[{entry.node, entry.index}]; }
  bool HoldsForAllArrays(const nnvm::ObjectPtr& node, bool (*holds)(const Facts&)) const;
  int FindStorage(const nnvm::NodeEntry& entry);
  void FindGradients(const nnvm::ObjectPtr& node, const nnvm::NodeEntry& zeros);

  GraphUse& use_;
  std::map<std::pair<nnvm::ObjectPtr, uint32_t>, Facts> facts_;  // by node and output
  std::set<nnvm::ObjectPtr> with_storages_;
  std::set<std::pair<nnvm::ObjectPtr, size_t>> passes_gradient_;
};

}  // namespace mxop
