// The one list of all the operators that mxop adds, changes or knows about.
#pragma once

#include <nnvm/op_attr_types.h>

#include <functional>

#include "mxnet/binding/call.h"
#include "mxnet/binding/state.h"
#include "mxnet/binding/traits.h"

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
  Pass forward;                // if empty, only `adjust` applies
  Pass backward;               // if empty, the gradient is left as it is

  // Whether our kernels serve a call; if not, stock's do. `data` is the index of the operator's
  // first input among the call's: 0 going forward, and `backward_data` going backward. Both passes
  // decide alike as long as it looks only at the arguments and at the inputs from there on.
  std::function<bool(const Call& call, int data)> supports;
  int backward_data = 0;

  // Whether stock's kernel would leave this call's output in a blocked layout, so that ours may. It
  // takes the same arguments as `supports`. If empty, outputs are plain.
  std::function<bool(const Call& call, int data)> blocked_in_stock;

  // For an operator that is stateful in stock, and stays so. It decides in the place of `supports`
  // and `on_gpus`.
  StateMaker make_state;

  // Whether stock's kernels write all of their first output, which may then come from the pool.
  bool stock_overwrites = false;

  bool takes_sparse = false;  // or all calls with sparse arrays go to stock

  bool on_gpus = true;  // or they keep stock's kernels
  Capture capture = Capture::kAsInStock;
  bool keeps_second_order = false;  // the explicit operator has stock's gradient of the gradient
  std::function<void(nnvm::Op& forward, nnvm::Op& backward)> adjust;  // any other attribute

  // For a GPU on which ours cannot start. Both are empty in a build without CUDA.
  mxnet::FCompute stock_gpu_forward;
  mxnet::FCompute stock_gpu_backward;
};

// In the order in which they are registered.
enum class Origin {
  kBorrows,    // only its explicit name is added, with the arguments of stock's operator
  kReplaces,   // stock's, unless MXOP_REPLACE leaves it out
  kInternal,   // one that only rewrites make, ours or MXNet's. It goes with its feature
  kDescribed,  // stock's, which only gets traits
};

// Give the fields by their names.
struct Operator {
  const char* name;
  const char* backward = nullptr;  // its gradient's operator, which is added if stock lacks it
  std::function<void(Definition&)> define = {};
  Origin origin = Origin::kReplaces;
  const char* feature = nullptr;  // of settings.h
  Traits traits = {};
  const char* reported_as = nullptr;    // if not by its name
  const char* explicit_name = nullptr;  // a new operator should have none
  const char* description = nullptr;    // of that
};

// A constant of this type adds an operator to the one list, which Python also asks for.
struct Registrar {
  explicit Registrar(const Operator& op);
};

const std::vector<Operator>& Operators();

// Gives MXNet the operator, as far as MXOP_REPLACE allows, and its explicit name in any case.
void Register(const Operator& op);

// For an operator of stock's older kind, which is stateful but keeps nothing in its state. Gives it
// and its gradient stock's kernels in the stateless form, to hand calls back to.
void MakeStateless(Definition& definition, const char* forward_name);

// Runs one of stock's stateful kernels, such as "FStatefulCompute<gpu>", on a state of its own.
// Empty if there is no such kernel. Only for use inside Operator::define.
mxnet::FCompute StockStatefulKernel(const char* forward_name, const char* name, const char* key);

}  // namespace mxop
