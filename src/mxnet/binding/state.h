// Stateful operators. MXNet makes a state for a node before its forward pass, and gives it to both
// passes. That is when mxop or stock is chosen, so the two never share a step, and stock's kernels
// always get a state of stock's.
#pragma once

#include <memory>

#include "mxnet/binding/call.h"

namespace mxop {

// What an operator keeps from its forward pass to its backward pass.
class State {
 public:
  virtual ~State() = default;

  // On a CPU, the definition's passes run. A state that was made for a GPU overrides this.
  virtual void RunOnGpu(bool /*is_forward*/, const mxnet::OpContext&,
                        const std::vector<mxnet::TBlob>& /*inputs*/,
                        const std::vector<mxnet::OpReqType>&,
                        const std::vector<mxnet::TBlob>& /*outputs*/) {}
};

struct StateChoice {
  std::shared_ptr<State> own;          // null leaves the node to stock
  const char* stock_reason = nullptr;  // as Call::Decline takes it
};

// The shapes and dtypes are those of the inputs.
using StateMaker = std::function<StateChoice(const nnvm::NodeAttrs&, mxnet::Context,
                                             const mxnet::ShapeVector&, const std::vector<int>&)>;

// For one of stock's older operators, which keeps nothing, and whose passes serve all numbers.
StateChoice ForNumbersOnCpus(const nnvm::NodeAttrs&, mxnet::Context, const mxnet::ShapeVector&,
                             const std::vector<int>& dtypes);

// What MXNet holds for each node.
struct NodeState {
  static constexpr char kMark = 0;

  // A state that stock made before mxop was loaded starts with another pointer.
  static const NodeState& In(const mxnet::OpStatePtr& state, const std::string& op) {
    if (state.get_state<const void*>() != &kMark) RefuseLateLoad(op);
    return state.get_state<NodeState>();
  }

  const nnvm::NodeAttrs& attrs() const { return node->attrs; }

  const void* mark;
  nnvm::ObjectPtr node;  // since a stateful kernel is not given the attributes
  std::shared_ptr<State> own;
  const char* stock_reason;
  mxnet::OpStatePtr stock;  // unless there is our own
};

// For a pass, which finds `state` in its Call.
template <class Own>
Own& StateIn(const mxnet::OpStatePtr& state) {
  return static_cast<Own&>(*state.get_state<NodeState>().own);
}

// Returns stock's state and counts the call as stock's, or else returns null.
const mxnet::OpStatePtr* CountIfStocks(const mxnet::OpStatePtr& state, const Usage& usage);

void SetStateMaker(const nnvm::Op& forward, const StateMaker& make);

void SetStatefulGpuKernel(const nnvm::Op& op, const Usage& usage, bool is_forward);

}  // namespace mxop
