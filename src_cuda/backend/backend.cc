#include "src_cuda/backend/backend.h"

#include <algorithm>

#include "core/overlap.h"
#include "src_cuda/device/transpose.h"

namespace mxop::cuda {

Repairs WithRoomForSums(Repairs repairs, int64_t channels, int sums, Queue& queue) {
  repairs.needed = queue.Allocate<bool>(channels);
  repairs.centers = queue.Allocate<double>(channels);
  repairs.sums = queue.Allocate<double>(channels * sums * repairs.portions);
  return repairs;
}

const void* Backend::Spared(const void* input, int64_t bytes, Output out, int64_t out_bytes) {
  if (!out.wanted() || !Overlap(input, bytes, out.data, out_bytes)) return input;
  void* copy = Allocate<char>(bytes);
  queue_.Copy(copy, input, bytes);
  return copy;
}

Operands Backend::WithoutPartialOverlap(Operands operands) {
  const int64_t bytes = operands.view.size() * SizeOf(operands.dtype);
  const auto safe = [&](const void* input) {
    return input == operands.out.data ? input : Spared(input, bytes, operands.out, bytes);
  };
  const bool has_one_input = operands.dy == operands.x;
  operands.x = safe(operands.x);
  operands.dy = has_one_input ? operands.x : safe(operands.dy);
  return operands;
}

MeanStdTable Backend::Upload(const MeanStdLists& lists) {
  const int64_t count = lists.size();
  MeanStd* many = count > MeanStdTable::kFew ? Allocate<MeanStd>(count) : nullptr;
  MeanStdTable table{{}, many};
  for (int64_t c = 0; c < MeanStdTable::kFew; ++c) table.few[c] = lists.At(std::min(c, count - 1));
  for (int64_t first = 0; many && first < count; first += FillMeanStdTable::kMost) {
    FillMeanStdTable fill{{}, many + first, 0};
    fill.count = std::min<int64_t>(count - first, FillMeanStdTable::kMost);
    for (unsigned i = 0; i < fill.count; ++i) fill.values[i] = lists.At(first + i);
    Launch(1, fill);
  }
  return table;
}

void Backend::DivideIntegers(const Operands& given, const MeanStdTable& table) {
  const Operands operands = WithoutPartialOverlap(given);
  VisitInteger(operands.dtype, [&](auto element) {
    using T = decltype(element);
    Launch(DivideUp(operands.view.size(), kBlock),
           cuda::DivideIntegers<T>{table, Channels(operands.view),
                                   static_cast<const T*>(operands.x), operands.out});
  });
}

template <class Task, class Change>
void Backend::LaunchTranspose(const TransposeArgs& args, const Change& change) {
  using In = typename Task::In;
  using Out = typename Task::Out;
  const int64_t size = args.images * args.pixels * args.channels;
  const int most_pixels = kPatchElements / std::min<int64_t>(args.channels, kPatchChannels);
  ImageGrid grid{args.pixels, args.channels, most_pixels / kWarp * kWarp, 0, 0};
  grid.pixel_patches = DivideUp(args.pixels, grid.patch_pixels);
  grid.channel_patches = DivideUp(args.channels, kPatchChannels);
  const void* in = Spared(args.in, size * sizeof(In), args.out, size * sizeof(Out));
  Launch(args.images * grid.pixel_patches * grid.channel_patches,
         Task{grid, static_cast<const In*>(in), static_cast<Out*>(args.out.data), args.out.adds(),
              change});
}

void Backend::Transpose(const TransposeArgs& args) {
  VisitGpuNumber(args.image_dtype, [&](auto element) {
    const auto launch = [&](auto change) {
      using T = decltype(element);
      using Change = decltype(change);
      args.to_image ? LaunchTranspose<TensorToImage<T, Change>>(args, change)
                    : LaunchTranspose<ImageToTensor<T, Change>>(args, change);
    };
    args.scaling.size() ? launch(ToNormalized{Upload(args.scaling)}) : launch(ToUnit());
  });
}

}  // namespace mxop::cuda
