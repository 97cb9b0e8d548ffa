#include "mxnet/registry.h"

#include <string>

namespace mxop {

using mxnet::OpContext;
using mxnet::OpReqType;
using mxnet::TBlob;
using nnvm::NodeAttrs;
using nnvm::Op;

namespace {

Op& FindOrAdd(const std::string& name) {
  return dmlc::Registry<Op>::Get()->__REGISTER_OR_GET__(name);
}

template <class Value>
void CopyAttribute(const Op& from, const Op& to, const char* key) {
  abi::SetAttribute(to, key, abi::GetAttribute<Value>(from, key));
}

// What an explicit operator shares with stock's: its arguments, inputs, outputs and resources.
void CopyInterface(const Op& from, Op& to) {
  to.arguments = from.arguments;
  to.attr_parser = from.attr_parser;
  to.num_inputs = from.num_inputs;
  to.num_outputs = from.num_outputs;
  to.get_num_inputs = from.get_num_inputs;
  to.get_num_outputs = from.get_num_outputs;
  CopyAttribute<nnvm::FListInputNames>(from, to, "FListInputNames");
  CopyAttribute<nnvm::FListOutputNames>(from, to, "FListOutputNames");
  CopyAttribute<nnvm::FNumVisibleOutputs>(from, to, "FNumVisibleOutputs");
  CopyAttribute<nnvm::FMutateInputs>(from, to, "FMutateInputs");
  CopyAttribute<nnvm::FInplaceOption>(from, to, "FInplaceOption");
  CopyAttribute<nnvm::FSetInputVarAttrOnCompose>(from, to, "FSetInputVarAttrOnCompose");
  CopyAttribute<mxnet::FResourceRequest>(from, to, "FResourceRequest");
  CopyAttribute<mxnet::FInferStorageType>(from, to, "FInferStorageType");
}

// Dense CPU arrays reach a kernel as they are. MXNet makes sparse ones dense first.
bool InferStorage(const NodeAttrs&, int device, mxnet::DispatchMode* mode, std::vector<int>* in,
                  std::vector<int>* out) {
  bool dense = true;
  for (std::vector<int>* storages : {in, out}) {
    for (int& storage : *storages) {
      if (storage == mxnet::kUndefinedStorage) storage = mxnet::kDefaultStorage;
      dense &= storage == mxnet::kDefaultStorage;
    }
  }
  *mode = !dense                             ? mxnet::DispatchMode::kFComputeFallback
          : device == mshadow::cpu::kDevMask ? mxnet::DispatchMode::kFComputeEx
                                             : mxnet::DispatchMode::kFCompute;
  return true;
}

void SetCpuKernel(Op& op, const Pass& pass) {
  abi::SetAttribute(op, "FComputeEx<cpu>", OnCpuArrays(pass));
  abi::SetAttribute(op, "FCompute<cpu>", OnCpuBlobs(pass));
  // Without this, MXNet copies each blocked input before the call.
  abi::SetAttribute(op, "TIsMKLDNN", true);
  if (!abi::GetAttribute<mxnet::FInferStorageType>(op, "FInferStorageType")) {
    abi::SetAttribute<mxnet::FInferStorageType>(op, "FInferStorageType", InferStorage);
  }
  // Executors prefer a stateful kernel if there is one.
  abi::SetAttribute<mxnet::FCreateOpState>(op, "FCreateOpState", nullptr);
  abi::SetAttribute(op, "TIsLayerOpBackward", false);
}

void SetGpuKernel(Op& op, const Pass& pass, const mxnet::FCompute& stock) {
  if (!stock) return;
  abi::SetAttribute(op, "FCompute<gpu>", OnGpu(pass, stock));

  // Operators that share a workspace run in turn, so the CPU keeps stock's request.
  using Resources = std::vector<mxnet::ResourceRequest>;
  const auto on_cpu = abi::GetAttribute<mxnet::FResourceRequest>(op, "FResourceRequest");
  const auto resources = [on_cpu](const NodeAttrs& attrs, int device, mxnet::DispatchMode) {
    if (device == mshadow::gpu::kDevMask) return Resources{mxnet::ResourceRequest::kTempSpace};
    return on_cpu ? on_cpu(attrs) : Resources();
  };
  abi::SetAttribute<mxnet::FResourceRequestEx>(op, "FResourceRequestEx", resources);
}

// Only libmxnet can make nodes (abi.h), so stock makes the backward node and this redirects it.
nnvm::FGradient Redirected(const nnvm::FGradient& gradient, const Op* backward) {
  return [=](const nnvm::ObjectPtr& node, const std::vector<nnvm::NodeEntry>& output_gradients) {
    static const Op* const zeros = Op::Get("zeros_like");
    std::vector<nnvm::NodeEntry> gradients = gradient(node, output_gradients);
    NodeAttrs& attrs = gradients.front().node->attrs;
    if (attrs.op != zeros) attrs.op = backward;
    return gradients;
  };
}

void Install(const Definition& definition, Op& forward, Op& backward) {
  // A backward node gets arguments that its forward node has checked, so stock's parser will do.
  if (definition.parse) forward.attr_parser = abi::ForMxnet(definition.parse);
  SetCpuKernel(forward, definition.forward);
  SetCpuKernel(backward, definition.backward);
  SetGpuKernel(forward, definition.forward, definition.stock_gpu_forward);
  SetGpuKernel(backward, definition.backward, definition.stock_gpu_backward);
  abi::SetAttribute(forward, "FInferShape", definition.infer_shape);
  abi::SetAttribute(forward, "FInferType", definition.infer_type);
  abi::SetAttribute(forward, "FGradient", Redirected(definition.gradient, &backward));
  abi::SetAttribute(backward, "TIsBackward", true);
  if (definition.works_in_place) return;
  for (Op* op : {&forward, &backward})
    abi::SetAttribute<nnvm::FInplaceOption>(*op, "FInplaceOption", nullptr);
}

}  // namespace

void Register(const Operator& op, bool replace) {
  Op& stock = FindOrAdd(op.stock_name);
  Op& forward = FindOrAdd(op.explicit_name);
  Op& backward = FindOrAdd(std::string("_backward_") + op.explicit_name);
  Op& stock_backward = op.stock_backward_name ? FindOrAdd(op.stock_backward_name) : backward;

  Definition definition;
  definition.parse = abi::FromMxnet(stock.attr_parser);
  definition.infer_shape = abi::GetAttribute<mxnet::FInferShape>(stock, "FInferShape");
  definition.infer_type = abi::GetAttribute<nnvm::FInferType>(stock, "FInferType");
  definition.gradient = abi::GetAttribute<nnvm::FGradient>(stock, "FGradient");
  definition.stock_gpu_forward = abi::GetAttribute<mxnet::FCompute>(stock, "FCompute<gpu>");
  definition.stock_gpu_backward =
      abi::GetAttribute<mxnet::FCompute>(stock_backward, "FCompute<gpu>");
  op.define(definition);

  forward.description = op.description;
  CopyInterface(stock, forward);
  CopyInterface(stock_backward, backward);
  Install(definition, forward, backward);
  if (replace) Install(definition, stock, stock_backward);
}

mxnet::FCompute StockStatefulKernel(const char* forward_name, const char* name, const char* key) {
  const auto create =
      abi::GetAttribute<mxnet::FCreateOpState>(*Op::Get(forward_name), "FCreateOpState");
  const auto compute = abi::GetAttribute<mxnet::FStatefulCompute>(*Op::Get(name), key);
  if (!compute) return nullptr;
  return [=](const NodeAttrs& attrs, const OpContext& context, const std::vector<TBlob>& inputs,
             const std::vector<OpReqType>& requests, const std::vector<TBlob>& outputs) {
    // The state takes one of each per forward input, but looks only at the first dtype.
    const mxnet::ShapeVector shapes(inputs.size(), inputs.front().shape_);
    const std::vector<int> dtypes(inputs.size(), inputs.front().type_flag_);
    compute(create(attrs, context.run_ctx.ctx, shapes, dtypes), context, inputs, requests, outputs);
  };
}

}  // namespace mxop
