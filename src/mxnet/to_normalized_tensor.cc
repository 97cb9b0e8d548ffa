#include "cpu/kernels.h"
#include "mxnet/images.h"
#include "src_cuda/kernels.h"

namespace mxop {
namespace {

bool InferShape(const nnvm::NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  const bool known = InferTensorShape(attrs, in, out);
  const mxnet::TShape& shape = in->front();
  if (mxnet::ndim_is_known(shape)) CheckMeanAndStd(attrs, shape, shape.ndim() - 1);
  return known;
}

void Forward(const Call& call) {
  ImagesForward(call, [&](const ToTensorArgs& image) {
    cpu::ActiveKernels().to_normalized_tensor_forward(
        {image, MeanOf(call.attrs), StdOf(call.attrs)}, call.threads);
  });
}

void Backward(const Call& call) {
  ImagesBackward(call, [&](const ToTensorArgs& image) {
    cpu::ActiveKernels().to_normalized_tensor_backward({image, {0}, StdOf(call.attrs)},
                                                       call.threads);
  });
}

void GpuForward(const GpuCall& call) {
  ImagesForward(call, [&](const ToTensorArgs& image) {
    cuda::ToNormalizedTensorForward({image, MeanOf(call.attrs), StdOf(call.attrs)}, call.stream);
  });
}

void GpuBackward(const GpuCall& call) {
  ImagesBackward(call, [&](const ToTensorArgs& image) {
    cuda::ToNormalizedTensorBackward({image, {0}, StdOf(call.attrs)}, call.stream);
  });
}

void Define(Definition& definition) {
  definition.parse = MeanAndStdParser(definition.parse);
  definition.works_in_place = false;
  definition.infer_shape = InferShape;
  definition.infer_type = InferTensorType;
  definition.forward = Forward;
  definition.backward = Backward;
  definition.gpu_forward = GpuForward;
  definition.gpu_backward = GpuBackward;
  if (!definition.stock_gpu_forward) return;
  definition.stock_gpu_forward = definition.stock_gpu_backward = RefuseWithoutOurKernels;
}

}  // namespace

const Operator kToNormalizedTensor = {
    "_image_normalize", "mxop_to_normalized_tensor", "_backward_image_normalize",
    "Does image.to_tensor and then image.normalize, in one pass.\n\n"
    "Turns images of shape (H, W, C) or (N, H, W, C) into float32 tensors of shape (C, H, W)\n"
    "or (N, C, H, W) that hold (data / 255 - mean) / std. mean and std each hold one value or\n"
    "one per channel.",
    Define};

}  // namespace mxop
