#include "src_cuda/device/to_tensor.h"

#include <algorithm>

#include "src_cuda/kernels.h"
#include "src_cuda/visit.h"

namespace mxop::cuda {
namespace {

template <class Task, class In, class Out>
void LaunchPatches(const ToTensorArgs& args, const Stream& stream) {
  const int64_t size = args.images * args.pixels * args.channels;
  if (size == 0 || !args.out.wanted()) return;
  const int most_pixels = kPatchElements / std::min<int64_t>(args.channels, kPatchChannels);
  ImageGrid grid{args.pixels, args.channels, most_pixels / kWarp * kWarp, 0, 0};
  grid.pixel_patches = DivideUp(args.pixels, grid.patch_pixels);
  grid.channel_patches = DivideUp(args.channels, kPatchChannels);

  Scratch scratch(stream);
  const bool overlaps = Overlap(args.in, size * sizeof(In), args.out.data, size * sizeof(Out));
  const void* in = scratch.CopyOf(args.in, scratch.Add<char>(overlaps ? size * sizeof(In) : 0));
  stream.Launch(
      args.images * grid.pixel_patches * grid.channel_patches,
      Task{grid, static_cast<const In*>(in), static_cast<Out*>(args.out.data), args.out.adds()});
}

}  // namespace

void ToTensorForward(const ToTensorArgs& args, const Stream& stream) {
  VisitGpuNumber(args.image_dtype, [&](auto element) {
    using T = decltype(element);
    LaunchPatches<ImageToTensor<T>, T, float>(args, stream);
  });
}

void ToTensorBackward(const ToTensorArgs& args, const Stream& stream) {
  VisitGpuNumber(args.image_dtype, [&](auto element) {
    using T = decltype(element);
    LaunchPatches<TensorToImage<T>, float, T>(args, stream);
  });
}

}  // namespace mxop::cuda
