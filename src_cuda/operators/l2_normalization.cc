#include "kernels/normalization/l2_normalization.h"
#include "dispatch/gpu_kernel.h"

namespace mxop::cuda {
namespace {

void TestL2Normalization(Fixture& fixture) {
  const DType dtype = fixture.AnyDType();
  const View view = fixture.BySample(dtype);
  const Operands forward = fixture.Forward(dtype, view);
  RunOnBoth<L2NormalizationForward>(fixture,
                                    {forward, 1e-10, fixture.Parameters(dtype, view.channels())});
  RunOnBoth<L2NormalizationBackward>(fixture,
                                     {fixture.Backward(forward, Request::kAdd), 1e-10, nullptr});
}

const SelfTest kL2NormalizationTest("L2Normalization", TestL2Normalization);

}  // namespace

MXOP_GPU_KERNEL(L2NormalizationForward, kL2NormalizationTest, args.operands.dtype)
MXOP_GPU_KERNEL(L2NormalizationBackward, kL2NormalizationTest, args.operands.dtype)

}  // namespace mxop::cuda
