#include "cpu/kernels.h"
#include "mxnet/arguments.h"
#include "mxnet/arrays.h"
#include "mxnet/images.h"
#include "src_cuda/kernels.h"

namespace mxop {
namespace {

using mxnet::NDArray;
using mxnet::TShape;
using nnvm::NodeAttrs;

int ChannelAxis(const TShape& shape) { return shape.ndim() - 3; }

bool InferShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  const TShape& shape = in->front();
  if (!mxnet::ndim_is_known(shape)) return false;
  if (shape.ndim() != 3 && shape.ndim() != 4) {
    Refuse(attrs, "data must have shape (C, H, W) or (N, C, H, W), but has shape ", shape);
  }
  CheckMeanAndStd(attrs, shape, ChannelAxis(shape));
  AssignShape(attrs, "out", &out->front(), shape);
  return true;
}

bool InferType(const NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out) {
  return InferDataDType(attrs, in, out, true) != -1;
}

void Run(const Call& call, const NDArray& input, std::vector<double> mean) {
  if (call.requests[0] == mxnet::kNullOp) return;
  // Plain, as stock's output is: some of its operators, such as concat's backward pass, end the
  // process on a blocked layout that does not suit them.
  const View view = AxisView(input.shape(), ChannelAxis(input.shape()));
  const auto arranged = Arrangement::Plain(view, input, input, call.outputs[0], call.requests[0]);
  cpu::ActiveKernels().normalize({arranged.operands(), std::move(mean), StdOf(call.attrs)},
                                 call.threads);
}

void Forward(const Call& call) { Run(call, call.inputs[0], MeanOf(call.attrs)); }

void Backward(const Call& call) {
  const NDArray& x = call.inputs[1];
  Run(call, call.Gradient(x.shape(), x.dtype()), {0});
}

void RunOnGpu(const GpuCall& call, const TShape& shape, const mxnet::TBlob& input,
              std::vector<double> mean) {
  const Operands operands = call.OperandsOf(AxisView(shape, ChannelAxis(shape)), input, input);
  cuda::Normalize({operands, std::move(mean), StdOf(call.attrs)}, call.stream);
}

void GpuForward(const GpuCall& call) {
  const mxnet::TBlob& x = call.inputs[0];
  RunOnGpu(call, x.shape_, x, MeanOf(call.attrs));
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
  definition.parse = MeanAndStdParser(definition.parse);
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
