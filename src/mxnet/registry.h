// What an operator gives the registry.
#pragma once

#include <nnvm/op_attr_types.h>

#include <functional>

#include "mxnet/call.h"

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
  Pass backward;
  // For a GPU on which ours cannot start. Both are empty in a build without CUDA.
  mxnet::FCompute stock_gpu_forward;
  mxnet::FCompute stock_gpu_backward;
};

struct Operator {
  const char* stock_name;
  const char* explicit_name;
  const char* stock_backward_name;  // null if stock has no backward operator of its own
  const char* description;
  void (*define)(Definition& definition);
  bool replaces_stock = true;  // or only borrows its arguments
};

// Registers the explicit operator. If `replace`, the stock operator gets the same definition.
void Register(const Operator& op, bool replace);

// Runs one of stock's stateful kernels, such as "FStatefulCompute<gpu>", on a state of its own.
// Empty if there is no such kernel. Only for use inside Operator::define.
mxnet::FCompute StockStatefulKernel(const char* forward_name, const char* name, const char* key);

}  // namespace mxop
