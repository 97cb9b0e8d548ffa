#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/kernels.h"
#include "mxnet/arguments.h"
#include "mxnet/arrays.h"
#include "mxnet/registry.h"
#include "src_cuda/kernels.h"

namespace mxop {
namespace {

using mxnet::NDArray;
using mxnet::TShape;
using nnvm::NodeAttrs;

constexpr struct {
  const char* name;
  double fallback;
} kMean{"mean", 0}, kStd{"std", 1};

int ChannelAxis(const TShape& shape) { return shape.ndim() - 3; }

// Stock's parser needs commas, which a numpy array is printed without. The text is rewritten so
// that a saved graph opens without mxop.
void AddCommas(std::string& text) {
  std::string spaced = text, joined;
  std::replace_if(spaced.begin(), spaced.end(), [](char c) { return std::strchr("()[]", c); }, ' ');
  std::istringstream words(spaced);
  for (std::string word; words >> word;) joined += (joined.empty() ? "" : ", ") + word;
  if (joined != text) text = "(" + joined + ")";
}

void Parse(const Parser& stock, NodeAttrs* attrs) {
  Numbers(*attrs, kMean.name, kMean.fallback);
  for (const double std : Numbers(*attrs, kStd.name, kStd.fallback)) {
    if (std::isinf(1 / std)) Refuse(*attrs, "std must not be zero, but is ", attrs->dict.at("std"));
  }
  for (const char* name : {kMean.name, kStd.name}) {
    const std::string* text = FindArgument(*attrs, name);
    if (text && text->find(',') == std::string::npos) AddCommas(attrs->dict.at(name));
  }
  stock(attrs);
}

bool InferShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  const TShape& shape = in->front();
  if (!mxnet::ndim_is_known(shape)) return false;
  if (shape.ndim() != 3 && shape.ndim() != 4) {
    Refuse(attrs, "data must have shape (C, H, W) or (N, C, H, W), but has shape ", shape);
  }
  const int64_t channels = shape[ChannelAxis(shape)];
  for (const auto& [name, fallback] : {kMean, kStd}) {
    const int64_t count = Numbers(attrs, name, fallback).size();
    if (count != 1 && count != channels && channels != -1) {
      Refuse(attrs, name, " has ", count, " values, but data of shape ", shape,
             " needs one, or one for each of its ", channels, " channels");
    }
  }
  AssignShape(attrs, "out", &out->front(), shape);
  return true;
}

bool InferType(const NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out) {
  return InferDataDType(attrs, in, out, true) != -1;
}

void Run(const Call& call, const NDArray& input, std::vector<double> mean) {
  if (call.requests[0] == mxnet::kNullOp) return;
  const auto arranged = Arrangement::ByAxis(ChannelAxis(input.shape()), input, input,
                                            call.outputs[0], call.requests[0]);
  cpu::ActiveKernels().normalize(
      {arranged.operands(), std::move(mean), Numbers(call.attrs, kStd.name, kStd.fallback)},
      call.threads);
}

void Forward(const Call& call) {
  Run(call, call.inputs[0], Numbers(call.attrs, kMean.name, kMean.fallback));
}

void Backward(const Call& call) {
  const NDArray& x = call.inputs[1];
  Run(call, call.Gradient(x.shape(), x.dtype()), {0});
}

void RunOnGpu(const GpuCall& call, const TShape& shape, const mxnet::TBlob& input,
              std::vector<double> mean) {
  const Operands operands = call.OperandsOf(AxisView(shape, ChannelAxis(shape)), input, input);
  cuda::Normalize({operands, std::move(mean), Numbers(call.attrs, kStd.name, kStd.fallback)},
                  call.stream);
}

void GpuForward(const GpuCall& call) {
  const mxnet::TBlob& x = call.inputs[0];
  RunOnGpu(call, x.shape_, x, Numbers(call.attrs, kMean.name, kMean.fallback));
}

void GpuBackward(const GpuCall& call) {
  const mxnet::TBlob& x = call.inputs[1];
  RunOnGpu(call, x.shape_, call.Gradient(x.shape_, x.type_flag_), {0});
}

// Stock's GPU kernels would return garbage for what only our shape check lets through.
mxnet::FCompute WithStockLimits(const mxnet::FCompute& kernel, const mxnet::FInferShape& check) {
  if (!kernel) return nullptr;
  return [=](const NodeAttrs& attrs, const auto& context, const auto& inputs, const auto& requests,
             const auto& outputs) {
    mxnet::ShapeVector in{inputs[0].shape_}, out{inputs[0].shape_};
    check(attrs, &in, &out);
    kernel(attrs, context, inputs, requests, outputs);
  };
}

void Define(Definition& definition) {
  definition.stock_gpu_forward =
      WithStockLimits(definition.stock_gpu_forward, definition.infer_shape);
  definition.parse = [stock = definition.parse](NodeAttrs* attrs) { Parse(stock, attrs); };
  definition.infer_shape = InferShape;
  definition.infer_type = InferType;
  definition.forward = Forward;
  definition.backward = Backward;
  definition.gpu_forward = GpuForward;
  definition.gpu_backward = GpuBackward;
}

}  // namespace

const Operator kNormalize = {
    "_image_normalize", "mxop_normalize", "_backward_image_normalize",
    "Computes (data - mean) / std on images of shape (C, H, W) or (N, C, H, W), like\n"
    "image.normalize.\n\n"
    "mean and std each hold one value or one per channel, for any number of channels.",
    Define};

}  // namespace mxop
