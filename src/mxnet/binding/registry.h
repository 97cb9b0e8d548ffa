// What an operator gives the registry.
#pragma once

#include <nnvm/op_attr_types.h>

#include <functional>

#include "mxnet/binding/call.h"
#include "mxnet/binding/state.h"

namespace mxop {

using Parser = std::function<void(nnvm::NodeAttrs*)>;

// The parts of an operator that mxop replaces. A definition starts as stock's and is then edited,
// so whatever it leaves alone stays stock's, and it can call what it replaces.
struct Definition {
  Parser parse;
  mxnet::FInferShape infer_shape;
  nnvm::FInferType infer_type;
  nnvm::FGradient gradient;
  bool works_in_place = true;  // as far as stock's does
  Pass forward;
  Pass backward;  // if empty, the gradient is left as it is

  // Whether our kernels serve a call; if not, stock's do. `data` is the index of the operator's
  // first input among the call's: 0 going forward, and `backward_data` going backward. Both passes
  // decide alike as long as it looks only at the arguments and at the inputs from there on.
  std::function<bool(const Call& call, int data)> supports;
  int backward_data = 0;
  // For the report on a declined call, where Call::Decline gave no reason. It completes "mxop
  // serves only ...", as in "floating-point data".
  const char* serves = nullptr;

  // Whether stock's kernel would leave this call's output in a blocked layout, so that ours may. It
  // takes the same arguments as `supports`. If empty, outputs are plain.
  std::function<bool(const Call& call, int data)> blocked_in_stock;

  // For an operator that is stateful in stock, and stays so. It decides in the place of `supports`
  // and `on_gpus`.
  StateMaker make_state;

  // Whether stock's kernels write all of their first output, which may then come from the pool.
  bool stock_overwrites = false;

  bool on_gpus = true;  // or they keep stock's kernels
  Capture capture = Capture::kAsInStock;
  bool keeps_second_order = false;  // the explicit operator has stock's gradient of the gradient
  std::function<void(nnvm::Op& forward, nnvm::Op& backward)> adjust;  // any other attribute

  // For a GPU on which ours cannot start. Both are empty in a build without CUDA.
  mxnet::FCompute stock_gpu_forward;
  mxnet::FCompute stock_gpu_backward;
};

struct Operator {
  const char* stock_name;
  const char* explicit_name;        // null if it has none, as every new operator should
  const char* stock_backward_name;  // added if stock lacks it; null if there is no backward pass
  const char* description;
  std::function<void(Definition&)> define;
  bool replaces_stock = true;   // or only borrows its arguments
  const char* group = nullptr;  // a feature of settings.h that it belongs to
};

// A constant of this type adds an operator to the one list, which Python also asks for.
struct Registrar {
  explicit Registrar(const Operator& op);
};

const std::vector<Operator>& Operators();

// Registers the explicit operator. If `replace`, the stock operator gets the same definition.
void Register(const Operator& op, bool replace);

// For an operator of stock's older kind, which is stateful but keeps nothing in its state. Gives it
// and its gradient stock's kernels in the stateless form, to hand calls back to.
void MakeStateless(Definition& definition, const char* forward_name);

// Runs one of stock's stateful kernels, such as "FStatefulCompute<gpu>", on a state of its own.
// Empty if there is no such kernel. Only for use inside Operator::define.
mxnet::FCompute StockStatefulKernel(const char* forward_name, const char* name, const char* key);

}  // namespace mxop
