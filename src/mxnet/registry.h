// What an operator gives the registry, and what its kernels get back.
#pragma once

#include <mxnet/ndarray.h>
#include <mxnet/op_attr_types.h>
#include <nnvm/op_attr_types.h>

#include <functional>
#include <vector>

namespace mxop {

// One run of a forward or backward pass on dense CPU arrays.
struct Call {
  const nnvm::NodeAttrs& attrs;
  const mxnet::OpContext& context;
  const std::vector<mxnet::NDArray>& inputs;
  const std::vector<mxnet::OpReqType>& requests;
  const std::vector<mxnet::NDArray>& outputs;
  int threads;

  // A backward pass's first input, checked: MXNet lets users pass any array to backward().
  mxnet::NDArray Gradient(const mxnet::TShape& shape, int dtype) const;
};

using Parser = std::function<void(nnvm::NodeAttrs*)>;

// The parts of an operator that mxop replaces. A definition starts as stock's and is then edited,
// so whatever it leaves alone stays stock's, and it can call what it replaces.
struct Definition {
  Parser parse;
  mxnet::FInferShape infer_shape;
  nnvm::FInferType infer_type;
  nnvm::FGradient gradient;
  std::function<void(const Call&)> forward;
  std::function<void(const Call&)> backward;
  mxnet::FCompute gpu_forward;  // both empty in a build without CUDA
  mxnet::FCompute gpu_backward;
};

struct Operator {
  const char* stock_name;
  const char* explicit_name;
  const char* stock_backward_name;  // null if stock has no backward operator of its own
  const char* description;
  void (*define)(Definition& definition);
};

// Registers the explicit operator. If `replace`, the stock operator gets the same definition.
void Register(const Operator& op, bool replace);

// Runs one of stock's stateful kernels, such as "FStatefulCompute<gpu>", on a state of its own.
// Empty if there is no such kernel. Only for use inside Operator::define.
mxnet::FCompute StockStatefulKernel(const char* forward_name, const char* name, const char* key);

extern const Operator kL2Normalization, kBatchNorm, kNormalize, kToTensor;

}  // namespace mxop
