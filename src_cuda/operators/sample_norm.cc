#include "kernels/normalization/sample_norm.h"
#include "dispatch/gpu_kernel.h"

namespace mxop::cuda {
namespace {

void TestSampleNorm(Fixture& fixture) {
  enum Gamma { kForEachElement, kForEachChannel, kWithinGroups, kKinds };
  const DType dtype = fixture.AnyDType();
  const int kind = fixture.Choose(kKinds);
  View view = fixture.BySample(dtype);
  // Only LayerNorm has lanes. The others are read across when a channel is one element.
  if (kind != kForEachElement && view.lanes > 1) {
    if (kind == kForEachChannel || view.inner > 1000) return;
    view = {1, view.lanes * 5, 1, 1};
  }
  SampleNormArgs args{};
  args.operands = fixture.Forward(dtype, view);
  args.eps = 1e-5;
  args.parameters = kind == kForEachElement ? view.inner : view.channels();
  args.group_size = kind != kWithinGroups ? 0 : view.inner == 1 ? 5 : 2;
  const bool is_weighted = kind == kForEachElement;
  (is_weighted ? args.operands.gamma_beta.gamma : args.gamma) =
      fixture.Parameters(dtype, args.parameters);
  (is_weighted ? args.operands.gamma_beta.beta : args.beta) =
      fixture.Parameters(dtype, args.parameters);
  args.mean = fixture.Parameters(dtype, view.channels());
  args.spread = fixture.Parameters(dtype, view.channels());
  RunOnBoth<SampleNormForward>(fixture, args);

  args.operands = fixture.Backward(args.operands, Request::kWrite);
  args.beta = args.operands.gamma_beta.beta = nullptr;
  args.dgamma = fixture.Result(dtype, args.parameters);
  args.dbeta = fixture.Result(dtype, args.parameters, Request::kAdd);
  RunOnBoth<SampleNormBackward>(fixture, args);
}

const SelfTest kSampleNormTest("LayerNorm, InstanceNorm and GroupNorm", TestSampleNorm);

}  // namespace

MXOP_GPU_KERNEL(SampleNormForward, kSampleNormTest, args.operands.dtype)
MXOP_GPU_KERNEL(SampleNormBackward, kSampleNormTest, args.operands.dtype)

}  // namespace mxop::cuda
