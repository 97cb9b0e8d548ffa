// Launches the kernels of device/to_tensor.h.
#pragma once

#include <algorithm>

#include "src_cuda/device/to_tensor.h"
#include "src_cuda/stream.h"

namespace mxop::cuda {

// make_change(scratch) gives the task's Change, and may take the last part of the scratch.
template <class Task, class MakeChange>
void LaunchPatches(const ToTensorArgs& args, const Stream& stream, MakeChange&& make_change) {
  using In = typename Task::In;
  using Out = typename Task::Out;
  const int64_t size = args.images * args.pixels * args.channels;
  if (size == 0 || !args.out.wanted()) return;
  const int most_pixels = kPatchElements / std::min<int64_t>(args.channels, kPatchChannels);
  ImageGrid grid{args.pixels, args.channels, most_pixels / kWarp * kWarp, 0, 0};
  grid.pixel_patches = DivideUp(args.pixels, grid.patch_pixels);
  grid.channel_patches = DivideUp(args.channels, kPatchChannels);

  Scratch scratch(stream);
  const bool overlaps = Overlap(args.in, size * sizeof(In), args.out.data, size * sizeof(Out));
  const auto copy = scratch.Add<char>(overlaps ? size * sizeof(In) : 0);
  const auto change = make_change(scratch);
  const void* in = scratch.CopyOf(args.in, copy);
  stream.Launch(args.images * grid.pixel_patches * grid.channel_patches,
                Task{grid, static_cast<const In*>(in), static_cast<Out*>(args.out.data),
                     args.out.adds(), change});
}

}  // namespace mxop::cuda
