#include "src_cuda/device/normalize.h"

#include <algorithm>

#include "src_cuda/kernels.h"
#include "src_cuda/sweep.h"
#include "src_cuda/visit.h"

namespace mxop::cuda {
namespace {

MeanStd ValuesFor(const NormalizeArgs& args, int64_t channel) {
  return {ForChannel(args.mean, channel), ForChannel(args.std, channel)};
}

Scratch::Part<MeanStd> RoomForTable(const NormalizeArgs& args, Scratch& scratch) {
  const int64_t count = std::max(args.mean.size(), args.std.size());
  return scratch.Add<MeanStd>(count > NormalizeTable::kFew ? count : 0);
}

NormalizeTable MakeTable(const NormalizeArgs& args, MeanStd* many, const Stream& stream) {
  const int64_t channels = args.operands.view.channels();
  NormalizeTable table{{}, many};
  for (int64_t c = 0; c < NormalizeTable::kFew; ++c) {
    table.few[c] = ValuesFor(args, std::min(c, channels - 1));
  }
  for (int64_t first = 0; many && first < channels; first += FillNormalizeTable::kMost) {
    FillNormalizeTable fill{{}, many + first, 0};
    fill.count = std::min<int64_t>(channels - first, FillNormalizeTable::kMost);
    for (unsigned i = 0; i < fill.count; ++i) fill.values[i] = ValuesFor(args, first + i);
    stream.Launch(1, fill);
  }
  return table;
}

template <class T>
void RunFloats(const NormalizeArgs& args, const Stream& stream) {
  Scratch scratch(stream);
  const SweepLauncher<T, NormalizeFloats> sweep(args.operands, stream, scratch);
  sweep.Launch({{MakeTable(args, scratch.At(RoomForTable(args, scratch)), stream)}});
}

template <class T>
void RunIntegers(const NormalizeArgs& args, const Stream& stream) {
  const Operands& operands = args.operands;
  const int64_t size = operands.view.size(), bytes = size * sizeof(T);
  Scratch scratch(stream);
  const bool overlaps = Overlap(operands.x, bytes, operands.out.data, bytes);
  const auto copy = scratch.Add<char>(overlaps && operands.x != operands.out.data ? bytes : 0);
  const NormalizeTable table = MakeTable(args, scratch.At(RoomForTable(args, scratch)), stream);
  const T* x = static_cast<const T*>(scratch.CopyOf(operands.x, copy));
  stream.Launch(DivideUp(size, kBlock),
                NormalizeIntegers<T>{table, Channels(operands.view), x, operands.out});
}

}  // namespace

void Normalize(const NormalizeArgs& args, const Stream& stream) {
  const DType dtype = args.operands.dtype;
  if (args.operands.view.size() == 0 || !args.operands.out.wanted()) return;
  IsFloat(dtype)
      ? VisitGpuFloat(dtype, [&](auto element) { RunFloats<decltype(element)>(args, stream); })
      : VisitInteger(dtype, [&](auto element) { RunIntegers<decltype(element)>(args, stream); });
}

}  // namespace mxop::cuda
