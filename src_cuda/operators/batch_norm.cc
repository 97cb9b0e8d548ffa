#include "kernels/normalization/batch_norm.h"
#include "dispatch/gpu_kernel.h"
#include "src_cuda/cudnn/batch_norm.h"

namespace mxop::cuda {
namespace {

BatchNormArgs ForwardArgs(Fixture& fixture) {
  const DType dtype = fixture.AnyDType(), statistic = ComputeDType(dtype);
  const View view = fixture.ByAxis(dtype);
  const int64_t channels = view.channels();
  BatchNormArgs args{};
  args.operands = fixture.Forward(dtype, view);
  args.eps = 1e-5, args.momentum = 0.75;
  args.frozen = fixture.Either();
  args.gamma = fixture.Parameters(statistic, channels);
  args.beta = fixture.Parameters(statistic, channels);
  args.moving_mean = fixture.Data(statistic, {1, channels});
  for (void** array : {&args.moving_var, &args.mean, &args.invstd}) {
    *array = fixture.Parameters(statistic, channels);
  }
  return args;
}

void AddSums(Fixture& fixture, BatchNormArgs& args) {
  const DType statistic = ComputeDType(args.operands.dtype);
  args.dgamma = fixture.Result(statistic, args.operands.view.channels());
  args.dbeta = fixture.Result(statistic, args.operands.view.channels(), Request::kAdd);
}

void TestBatchNorm(Fixture& fixture) {
  BatchNormArgs args = ForwardArgs(fixture);
  RunOnBoth<BatchNormForward>(fixture, args);
  args.operands = fixture.Backward(args.operands, Request::kAdd);
  // Only frozen statistics have other kernels for dx alone.
  if (!args.frozen || fixture.Either()) AddSums(fixture, args);
  if (!args.frozen) RunOnBoth<BatchNormUpdate>(fixture, args);
  RunOnBoth<BatchNormBackward>(fixture, args);
}

void TestCudnn(Fixture& fixture) {
  BatchNormArgs args = ForwardArgs(fixture);
  args.unbiased = args.cudnn = true;
  args.frozen &= args.operands.view.inner > 1;  // cuDNN gets no inference with the channels last
  if (fixture.Either()) args.gamma = nullptr;
  RunOnBoth<BatchNormForward>(fixture, args, CudnnWork(BatchNormForward(), args, fixture.stream));
  if (args.frozen) return;
  args.operands = fixture.Backward(args.operands, Request::kWrite);
  AddSums(fixture, args);
  RunOnBoth<BatchNormBackward>(fixture, args, CudnnWork(BatchNormBackward(), args, fixture.stream));
}

const SelfTest kBatchNormTest("BatchNorm", TestBatchNorm);
const SelfTest kCudnnTest("cuDNN's BatchNorm", TestCudnn, /*needs_cudnn=*/true);

// cuDNN saves the statistics that our own kernels do, so either may follow the other.
bool RunCudnnWork(const Work& work, DType dtype, const Stream& stream) {
  return work && kCudnnTest.Passes(stream.gpu, dtype) && Queue::Run(work, stream);
}

}  // namespace

template <>
bool RunThroughCudnn(BatchNormForward pass, const BatchNormArgs& args, const Stream& stream) {
  return RunCudnnWork(CudnnWork(pass, args, stream), args.operands.dtype, stream);
}

template <>
bool RunThroughCudnn(BatchNormBackward pass, const BatchNormArgs& args, const Stream& stream) {
  return RunCudnnWork(CudnnWork(pass, args, stream), args.operands.dtype, stream);
}

bool BatchNormPasses(Gpu& gpu, DType dtype) { return kBatchNormTest.Passes(gpu, dtype); }

MXOP_GPU_KERNEL(BatchNormForward, kBatchNormTest, args.operands.dtype)
MXOP_GPU_KERNEL(BatchNormBackward, kBatchNormTest, args.operands.dtype)
MXOP_GPU_KERNEL(BatchNormUpdate, kBatchNormTest, args.operands.dtype)

}  // namespace mxop::cuda
