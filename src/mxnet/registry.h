// What an operator gives the registry, and what its kernels get back.
#pragma once

#include <mxnet/ndarray.h>
#include <mxnet/op_attr_types.h>
#include <nnvm/op_attr_types.h>

#include <functional>
#include <vector>

#include "core/view.h"
#include "src_cuda/stream.h"

namespace mxop {

// One run of a forward or backward pass on dense CPU arrays.
struct Call {
  const nnvm::NodeAttrs& attrs;
  const mxnet::OpContext& context;
  const std::vector<mxnet::NDArray>& inputs;
  const std::vector<mxnet::OpReqType>& requests;
  const std::vector<mxnet::NDArray>& outputs;
  int threads;
  mutable std::vector<mxnet::NDArray> plain_copies = {};

  // A small input, such as gamma, in the plain layout. Valid during the call.
  void* Parameter(int input) const;

  // The same for one that the operator updates. Take these first, as others may share their memory.
  void* State(int input) const;

  // A backward pass's first input, checked: MXNet lets users pass any array to backward().
  mxnet::NDArray Gradient(const mxnet::TShape& shape, int dtype) const;
};

// The same on a GPU, where every array is plain.
struct GpuCall {
  const nnvm::NodeAttrs& attrs;
  const mxnet::OpContext& context;
  const std::vector<mxnet::TBlob>& inputs;
  const std::vector<mxnet::OpReqType>& requests;
  const std::vector<mxnet::TBlob>& outputs;
  const cuda::Stream& stream;

  void* Parameter(int input) const { return inputs[input].dptr_; }
  void* State(int input) const { return inputs[input].dptr_; }

  const mxnet::TBlob& Gradient(const mxnet::TShape& shape, int dtype) const;

  // With the first output.
  Operands OperandsOf(const View& view, const mxnet::TBlob& x, const mxnet::TBlob& dy) const;
};

using Parser = std::function<void(nnvm::NodeAttrs*)>;

// The parts of an operator that mxop replaces. A definition starts as stock's and is then edited,
// so whatever it leaves alone stays stock's, and it can call what it replaces.
struct Definition {
  Parser parse;
  mxnet::FInferShape infer_shape;
  nnvm::FInferType infer_type;
  nnvm::FGradient gradient;
  bool works_in_place = true;  // as far as stock's does
  std::function<void(const Call&)> forward;
  std::function<void(const Call&)> backward;
  std::function<void(const GpuCall&)> gpu_forward;
  std::function<void(const GpuCall&)> gpu_backward;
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
};

// Registers the explicit operator. If `replace`, the stock operator gets the same definition.
void Register(const Operator& op, bool replace);

// Runs one of stock's stateful kernels, such as "FStatefulCompute<gpu>", on a state of its own.
// Empty if there is no such kernel. Only for use inside Operator::define.
mxnet::FCompute StockStatefulKernel(const char* forward_name, const char* name, const char* key);

extern const Operator kL2Normalization, kBatchNorm, kLayerNorm, kInstanceNorm, kGroupNorm;
extern const Operator kNormalize, kToTensor, kToNormalizedTensor;

}  // namespace mxop
