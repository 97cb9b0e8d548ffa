#include "kernels/reduction/moments.h"
#include "dispatch/gpu_kernel.h"
#include "src_cuda/operators/reduction.h"

namespace mxop::cuda {
namespace {

void TestMoments(Fixture& fixture) {
  TestReduction(fixture,
                [&](const ReductionArgs& args) { RunOnBoth<MeanAndVariance>(fixture, args); });
}

const SelfTest kMomentsTest("moments", TestMoments);

}  // namespace

MXOP_GPU_KERNEL(MeanAndVariance, kMomentsTest, args.operands.dtype)

}  // namespace mxop::cuda
