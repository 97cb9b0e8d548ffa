#include "kernels/reduction/norm.h"
#include "dispatch/gpu_kernel.h"
#include "src_cuda/operators/reduction.h"

namespace mxop::cuda {
namespace {

void TestNorm(Fixture& fixture) {
  const int order = 1 + fixture.Either();
  TestReduction(fixture,
                [&](const ReductionArgs& args) { RunOnBoth<Norm>(fixture, {args, order}); });
}

const SelfTest kNormTest("norm", TestNorm);

}  // namespace

MXOP_GPU_KERNEL(Norm, kNormTest, args.reduction.operands.dtype)

}  // namespace mxop::cuda
