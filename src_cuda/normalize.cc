#include "src_cuda/device/normalize.h"

#include "src_cuda/kernels.h"
#include "src_cuda/normalize_table.h"
#include "src_cuda/sweep.h"
#include "src_cuda/visit.h"

namespace mxop::cuda {
namespace {

template <class T>
void RunFloats(const NormalizeArgs& args, const Stream& stream) {
  Scratch scratch(stream);
  const SweepLauncher<T, NormalizeFloats> sweep(args.operands, stream, scratch);
  sweep.Launch({{MakeTable(args.mean, args.std, scratch, stream)}});
}

template <class T>
void RunIntegers(const NormalizeArgs& args, const Stream& stream) {
  const Operands& operands = args.operands;
  const int64_t size = operands.view.size();
  Scratch scratch(stream);
  const auto copy = RoomForCopy(operands.x, operands, scratch);
  const NormalizeTable table = MakeTable(args.mean, args.std, scratch, stream);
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
