#include "kernels/image/images.h"
#include "dispatch/gpu_kernel.h"

namespace mxop::cuda {
namespace {

// For as many as 8 channels, or one value for any number.
MeanStdLists Scaling(int64_t channels) {
  static constexpr double kMeans[] = {0.5, 0.25, 0, 0.75, 0.125, 1, 0.375, 0.625};
  static constexpr double kStds[] = {1.25, 2, 1, 1.5, 3, 1.125, 2.5, 1.75};
  const int64_t count = channels > int64_t(std::size(kMeans)) ? 1 : channels;
  return {kMeans, count, kStds, count};
}

void TestNormalize(Fixture& fixture) {
  const DType dtype = fixture.AnyDType();
  const View view = IsFloat(dtype) ? fixture.ByAxis(dtype) : View{2, 6, 99, 1};
  RunOnBoth<Normalize>(fixture, {fixture.Forward(dtype, view), Scaling(view.channels())});
}

void TestToTensor(Fixture& fixture) {
  constexpr int64_t kImages = 2, kPixels = 150, kChannels[] = {3, 6, 33};
  const DType dtype = fixture.AnyDType();
  const int64_t channels = kChannels[fixture.Choose(std::size(kChannels))];
  const int64_t size = kImages * kPixels * channels;
  const MeanStdLists scaling = fixture.Either() ? Scaling(channels) : MeanStdLists();
  const void* image = fixture.Parameters(dtype, size, IsFloat(dtype) ? 100 : 1);
  RunOnBoth<Transpose>(fixture, {false, dtype, kImages, kPixels, channels, image,
                                 fixture.Result(DType::kFloat32, size), scaling});
  const void* gradient = fixture.Parameters(DType::kFloat32, size, 16 * kPixelMax);
  RunOnBoth<Transpose>(fixture, {true, dtype, kImages, kPixels, channels, gradient,
                                 fixture.Result(dtype, size, Request::kAdd), scaling});
}

const SelfTest kNormalizeTest("normalize", TestNormalize);
const SelfTest kToTensorTest("to_tensor", TestToTensor);

}  // namespace

MXOP_GPU_KERNEL(Normalize, kNormalizeTest, args.operands.dtype)
MXOP_GPU_KERNEL(Transpose, kToTensorTest, args.image_dtype)

}  // namespace mxop::cuda
