#include "src_cuda/device/batch_norm.h"

#include "src_cuda/cudnn_batch_norm.h"
#include "src_cuda/kernels.h"
#include "src_cuda/sweep.h"
#include "src_cuda/visit.h"

namespace mxop::cuda {
namespace {

// An empty batch has no statistics, and leaves the moving ones alone.
bool UsesBatchStatistics(const BatchNormArgs& args) {
  return !args.frozen && args.operands.view.channel_size() > 0;
}

bool WantsSums(const BatchNormArgs& args) { return args.dgamma.wanted() || args.dbeta.wanted(); }

template <class T>
void Forward(const BatchNormArgs& args, const Stream& stream) {
  using P = Compute<T>;
  UsesBatchStatistics(args) ? LaunchSweep<T>(args.operands, BatchNormTraining<P>(args), stream)
                            : LaunchSweep<T>(args.operands, BatchNormFrozen<P>(args), stream);
}

template <class T>
void Backward(const BatchNormArgs& args, const Stream& stream) {
  using P = Compute<T>;
  if (UsesBatchStatistics(args)) {
    LaunchSweep<T>(args.operands, BatchNormGradient<P, false>(args), stream);
  } else if (WantsSums(args)) {
    LaunchSweep<T>(args.operands, BatchNormGradient<P, true>(args), stream);
  } else {
    BatchNormArgs scale_dy = args;
    scale_dy.operands.x = args.operands.dy;
    scale_dy.beta = scale_dy.moving_mean = scale_dy.moving_var = scale_dy.mean = nullptr;
    LaunchSweep<T>(scale_dy.operands, BatchNormFrozen<P>(scale_dy), stream);
  }
}

}  // namespace

void BatchNormForward(const BatchNormArgs& args, bool cudnn, const Stream& stream) {
  if (cudnn && TryCudnnForward(args, stream)) return;
  VisitGpuFloat(args.operands.dtype,
                [&](auto element) { Forward<decltype(element)>(args, stream); });
}

void BatchNormBackward(const BatchNormArgs& args, bool cudnn, const Stream& stream) {
  if (const View view = args.operands.view; args.updates_moving && view.size() > 0) {
    VisitGpuFloat(args.operands.dtype, [&](auto element) {
      stream.Launch(DivideUp(view.channels(), kBlock),
                    UpdateMoving<Compute<decltype(element)>>{args, view.channels()});
    });
  }
  if (!args.operands.out.wanted() && !WantsSums(args)) return;
  if (cudnn && TryCudnnBackward(args, stream)) return;
  VisitGpuFloat(args.operands.dtype,
                [&](auto element) { Backward<decltype(element)>(args, stream); });
}

}  // namespace mxop::cuda
