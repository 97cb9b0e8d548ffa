#include "src_cuda/device/l2_normalization.h"

#include "src_cuda/kernels.h"
#include "src_cuda/sweep.h"
#include "src_cuda/visit.h"

namespace mxop::cuda {

void L2NormalizationForward(const L2NormalizationArgs& args, const Stream& stream) {
  VisitGpuFloat(args.operands.dtype, [&](auto element) {
    using T = decltype(element);
    LaunchSweep<T>(args.operands, L2Forward<T>{{args.eps}, static_cast<T*>(args.norm)}, stream);
  });
}

void L2NormalizationBackward(const L2NormalizationArgs& args, const Stream& stream) {
  if (!args.operands.out.wanted()) return;
  VisitGpuFloat(args.operands.dtype, [&](auto element) {
    LaunchSweep<decltype(element)>(args.operands, L2Backward{{args.eps}}, stream);
  });
}

}  // namespace mxop::cuda
