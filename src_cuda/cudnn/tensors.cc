#include "src_cuda/cudnn/tensors.h"

#include <algorithm>
#include <limits>

namespace mxop::cuda {
namespace {

// Beyond these, cuDNN fails or its indices overflow.
constexpr int64_t kMostTrainingBatch = 880'801, kMostInferenceBatch = 65'535;
constexpr int64_t kMostElements = std::numeric_limits<int>::max() - 1, kMostChannels = 1 << 16;

// Takes a factor out of `count` that could be the side of an image.
int64_t TakeSide(int64_t& count) {
  int64_t side = std::min<int64_t>(count, 256);
  while (count % side) --side;
  count /= side;
  return side;
}

CudnnTensors::Descriptor NewDescriptor(const Cudnn& cudnn) {
  Handle descriptor = nullptr;
  return {cudnn.cudnnCreateTensorDescriptor(&descriptor) ? nullptr : descriptor,
          cudnn.cudnnDestroyTensorDescriptor};
}

}  // namespace

std::optional<CudnnTensors> CudnnTensors::Describe(const Cudnn& cudnn, const Operands& operands,
                                                   bool training) {
  const View& view = operands.view;
  if (view.size() == 0 || view.size() > kMostElements || view.channels() > kMostChannels) return {};
  // The unbiased variance of one element is 0 / 0.
  if (training && view.channel_size() == 1) return {};

  // With nothing after the axis, the rows are the pixels of a batch of NHWC images.
  const bool channels_last = view.inner == 1;
  if (channels_last && !training) return {};  // on an H100, our kernel is six times as fast
  int64_t batch = view.outer;
  const int64_t width = channels_last ? TakeSide(batch) : view.inner;
  const int64_t height = channels_last ? TakeSide(batch) : 1;
  if (batch > (training ? kMostTrainingBatch : kMostInferenceBatch)) return {};

  const int dtype = operands.dtype == DType::kFloat16   ? Cudnn::kHalf
                    : operands.dtype == DType::kFloat32 ? Cudnn::kFloat
                                                        : Cudnn::kDouble;
  CudnnTensors tensors{NewDescriptor(cudnn), NewDescriptor(cudnn)};
  const Handle data = tensors.data.get(), parameters = tensors.parameters.get();
  const int format = channels_last ? Cudnn::kNhwc : Cudnn::kNchw;
  if (!data || !parameters ||
      cudnn.cudnnSetTensor4dDescriptor(data, format, dtype, batch, view.planes, height, width) ||
      cudnn.cudnnDeriveBNTensorDescriptor(parameters, data, Cudnn::kSpatial)) {
    return {};
  }
  return tensors;
}

}  // namespace mxop::cuda
