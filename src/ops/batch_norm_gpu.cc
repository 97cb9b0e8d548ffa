#include "dispatch/gpu_kernel.h"
#include "ops/batch_norm.h"
#include "src_cuda/cudnn/batch_norm.h"

namespace mxop::cuda {
namespace {

void TestBatchNorm(Fixture& fixture) {
  const DType dtype = fixture.AnyFloat(), statistic = ComputeDType(dtype);
  const View view = fixture.ByAxis(dtype);
  const int64_t channels = view.channels();
  BatchNormArgs args{};
  args.operands = fixture.Forward(dtype, view);
  args.eps = 1e-5, args.momentum = 0.75;
  args.frozen = fixture.Either();
  args.unbiased = args.cudnn = fixture.Either();
  args.gamma = fixture.Parameters(statistic, channels);
  args.beta = fixture.Parameters(statistic, channels);
  args.moving_mean = fixture.Data(statistic, {1, channels});
  for (void** array : {&args.moving_var, &args.mean, &args.invstd}) {
    *array = fixture.Parameters(statistic, channels);
  }
  RunOnBoth<BatchNormForward>(fixture, args);

  // Only cuDNN has other kernels for adding, and only frozen statistics for dx alone.
  const bool may_write = args.cudnn && !args.frozen;
  args.operands = fixture.Backward(args.operands, may_write ? fixture.WriteOrAdd() : Request::kAdd);
  if (!args.frozen || args.cudnn || !fixture.Either()) {
    args.dgamma = fixture.Result(statistic, channels);
    args.dbeta = fixture.Result(statistic, channels, Request::kAdd);
  }
  if (!args.frozen && !args.cudnn) RunOnBoth<BatchNormUpdate>(fixture, args);
  RunOnBoth<BatchNormBackward>(fixture, args);
}

const SelfTest kBatchNormTest("BatchNorm", TestBatchNorm);

}  // namespace

MXOP_GPU_KERNEL(BatchNormForward, kBatchNormTest)
MXOP_GPU_KERNEL(BatchNormBackward, kBatchNormTest)
MXOP_GPU_KERNEL(BatchNormUpdate, kBatchNormTest)

}  // namespace mxop::cuda
