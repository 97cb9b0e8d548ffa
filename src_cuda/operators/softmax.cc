#include "kernels/normalization/softmax.h"
#include "dispatch/gpu_kernel.h"

namespace mxop::cuda {
namespace {

void TestSoftmax(Fixture& fixture) {
  constexpr View kViews[] = {{1, 9, 70, 1}, {1, 2, 21, 37}, {1, 2, 4500, 1}, {1, 1, 600, 9}};
  const DType dtype = fixture.AnyDType();
  const View view = kViews[fixture.Choose(std::size(kViews))];
  const int64_t size = view.size(), rows = view.channels();
  const bool is_log = fixture.Either();
  // These lie between 32 and 96, so they cut some rows short.
  const Lengths lengths{!is_log && view.inner == 70 ? fixture.Parameters(DType::kInt32, rows)
                                                    : nullptr};
  const void* x = fixture.Gradient(dtype, size);
  const Operands forward{dtype, view, x, x, fixture.Result(dtype, size)};
  RunOnBoth<SoftmaxForward>(fixture, {{forward, dtype, lengths}, 0.5, is_log, {}});
  Operands backward = fixture.Backward(forward, Request::kAdd);
  backward.x = forward.out.data;
  const Output dlengths = lengths.values ? fixture.Result(DType::kInt32, rows) : Output();
  RunOnBoth<SoftmaxBackward>(fixture, {{backward, dtype, lengths}, 0.5, is_log, dlengths});
}

const SelfTest kSoftmaxTest("softmax and log_softmax", TestSoftmax);

}  // namespace

MXOP_GPU_KERNEL(SoftmaxForward, kSoftmaxTest, std::nullopt)
MXOP_GPU_KERNEL(SoftmaxBackward, kSoftmaxTest, std::nullopt)

}  // namespace mxop::cuda
