#include <vector>

#include "cpu/affine.h"
#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace mxop::cpu {
namespace {

// Truncation makes the last bit visible, so this divides in float32 exactly as stock MXNet does.
// Integer arrays never have a blocked layout.
template <class T>
void NormalizeIntegers(const NormalizeArgs& args, int threads) {
  const View view = args.operands.view;
  const Output out = args.operands.out;
  const T* x = static_cast<const T*>(args.operands.x);
  const auto planes = [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const float mean = ForChannel(args.mean, plane % view.groups);
      const float std = ForChannel(args.std, plane % view.groups);
      for (int64_t i = plane * view.inner, last = i + view.inner; i < last; ++i) {
        out.Put<T>(i, Convert<T>((x[i] - mean) / std));
      }
    }
  };
  ParallelFor(view.outer * view.groups, ThreadsFor(view.size(), threads), planes);
}

}  // namespace

void Normalize(const NormalizeArgs& args, int threads) {
  const Operands& operands = args.operands;
  if (IsInteger(operands.dtype)) {
    return VisitInteger(operands.dtype,
                        [&](auto element) { NormalizeIntegers<decltype(element)>(args, threads); });
  }
  std::vector<AffineChannel> channels(operands.view.channels());
  for (size_t c = 0; c < channels.size(); ++c) {
    channels[c] = {ForChannel(args.mean, c), 1 / ForChannel(args.std, c), 0};
  }
  Affine(operands, channels, threads);
}

}  // namespace mxop::cpu
