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

TShape TensorShape(const TShape& image) {
  return image.ndim() == 3 ? TShape({image[2], image[0], image[1]})
                           : TShape({image[0], image[3], image[1], image[2]});
}

bool InferShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  const TShape& shape = in->front();
  if (!mxnet::ndim_is_known(shape)) return false;
  if (shape.ndim() != 3 && shape.ndim() != 4) {
    Refuse(attrs, "data must have shape (H, W, C) or (N, H, W, C), but has shape ", shape);
  }
  AssignShape(attrs, "out", &out->front(), TensorShape(shape));
  return mxnet::shape_is_known(shape);
}

bool InferType(const NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out) {
  AssignDType(attrs, "out", &out->front(), mshadow::kFloat32);
  std::vector<int> unrelated{-1};
  return InferDataDType(attrs, in, &unrelated, true) != -1;
}

ToTensorArgs ArgsFor(DType image_dtype, const TShape& image, const void* in, Output out) {
  const int height_axis = image.ndim() - 3, channel_axis = image.ndim() - 1;
  const int64_t pixels = Product(image, height_axis, channel_axis);
  return {image_dtype, Product(image, 0, height_axis), pixels, image[channel_axis], in, out};
}

void Run(cpu::Kernel<ToTensorArgs>* kernel, const Call& call, const NDArray& input,
         const NDArray& image) {
  const auto arranged = Arrangement::Apart(input, call.outputs[0], call.requests[0]);
  const Operands& operands = arranged.operands();
  kernel(ArgsFor(DTypeOf(image), image.shape(), operands.x, operands.out), call.threads);
}

void Forward(const Call& call) {
  Run(cpu::ActiveKernels().to_tensor_forward, call, call.inputs[0], call.inputs[0]);
}

void Backward(const Call& call) {
  if (call.requests[0] == mxnet::kNullOp) return;
  const NDArray& dx = call.outputs[0];
  Run(cpu::ActiveKernels().to_tensor_backward, call,
      call.Gradient(TensorShape(dx.shape()), mshadow::kFloat32), dx);
}

void GpuForward(const GpuCall& call) {
  const mxnet::TBlob& x = call.inputs[0];
  const Output y = OutputOf(call.outputs[0], call.requests[0]);
  cuda::ToTensorForward(ArgsFor(DTypeOf(x), x.shape_, DataOf(x), y), call.stream);
}

void GpuBackward(const GpuCall& call) {
  if (call.requests[0] == mxnet::kNullOp) return;
  const mxnet::TBlob& dx = call.outputs[0];
  const void* dy = DataOf(call.Gradient(TensorShape(dx.shape_), mshadow::kFloat32));
  cuda::ToTensorBackward(ArgsFor(DTypeOf(dx), dx.shape_, dy, OutputOf(dx, call.requests[0])),
                         call.stream);
}

void Define(Definition& definition) {
  definition.infer_shape = InferShape;
  definition.infer_type = InferType;
  definition.forward = Forward;
  definition.backward = Backward;
  definition.gpu_forward = GpuForward;
  definition.gpu_backward = GpuBackward;
  if (!definition.stock_gpu_forward) return;
  // Stock's gradient is a plain copy, which is wrong, so there is no GPU kernel to fall back on.
  definition.stock_gpu_backward = [](const NodeAttrs& attrs, const auto&, const auto&,
                                     const auto& requests, const auto&) {
    if (requests[0] != mxnet::kNullOp) Refuse(attrs, "on a GPU, the gradient needs mxop's kernels");
  };
}

}  // namespace

const Operator kToTensor = {
    "_image_to_tensor", "mxop_to_tensor", nullptr,
    "Turns images of shape (H, W, C) or (N, H, W, C) into float32 tensors of shape (C, H, W)\n"
    "or (N, C, H, W), divided by 255, like image.to_tensor.",
    Define};

}  // namespace mxop
