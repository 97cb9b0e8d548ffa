#include "dispatch/gpu_kernel.h"
#include "ops/moments.h"
#include "ops/reduction_gpu.h"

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
