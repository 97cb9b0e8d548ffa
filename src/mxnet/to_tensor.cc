#include "cpu/kernels.h"
#include "mxnet/images.h"
#include "src_cuda/kernels.h"

namespace mxop {
namespace {

void Forward(const Call& call) {
  ImagesForward(call, [&](const ToTensorArgs& image) {
    cpu::ActiveKernels().to_tensor_forward(image, call.threads);
  });
}

void Backward(const Call& call) {
  ImagesBackward(call, [&](const ToTensorArgs& image) {
    cpu::ActiveKernels().to_tensor_backward(image, call.threads);
  });
}

void GpuForward(const GpuCall& call) {
  ImagesForward(call,
                [&](const ToTensorArgs& image) { cuda::ToTensorForward(image, call.stream); });
}

void GpuBackward(const GpuCall& call) {
  ImagesBackward(call,
                 [&](const ToTensorArgs& image) { cuda::ToTensorBackward(image, call.stream); });
}

void Define(Definition& definition) {
  definition.infer_shape = InferTensorShape;
  definition.infer_type = InferTensorType;
  definition.forward = Forward;
  definition.backward = Backward;
  definition.gpu_forward = GpuForward;
  definition.gpu_backward = GpuBackward;
  // Stock's gradient is a plain copy, which is wrong.
  if (definition.stock_gpu_forward) definition.stock_gpu_backward = RefuseWithoutOurKernels;
}

}  // namespace

const Operator kToTensor = {
    "_image_to_tensor", "mxop_to_tensor", nullptr,
    "Turns images of shape (H, W, C) or (N, H, W, C) into float32 tensors of shape (C, H, W)\n"
    "or (N, C, H, W), divided by 255, like image.to_tensor.",
    Define};

}  // namespace mxop
