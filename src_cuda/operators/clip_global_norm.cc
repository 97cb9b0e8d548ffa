#include "kernels/training/clip_global_norm.h"
#include "dispatch/gpu_kernel.h"
#include "src_cuda/backend/clip.h"

namespace mxop::cuda {
namespace {

void TestClipping(Fixture& fixture) {
  const DType dtype = fixture.AnyDType(), norm_dtype = ComputeDType(dtype);
  const int64_t sizes[] = {70'001 / SizeOf(dtype), 300};
  char* const second = static_cast<char*>(fixture.Gradient(dtype, sizes[1] + 1));
  const Span spans[] = {{dtype, fixture.Gradient(dtype, sizes[0]), sizes[0]},
                        {dtype, second + SizeOf(dtype), sizes[1]}};  // which is not aligned
  const ClipGlobalNormArgs args{spans, 2, 20};
  const Output norm = fixture.Result(norm_dtype, 1);
  fixture.RunOnBoth(Clipping(args, norm_dtype, norm.data), [&] {
    double value;
    cpu::Context context(1);
    cpu::Run<ClipGlobalNorm>({args, &value, false}, context);
    norm_dtype == DType::kFloat64 ? norm.Put<double>(0, value) : norm.Put<float>(0, value);
  });
}

const SelfTest kClippingTest("clip_global_norm", TestClipping);

}  // namespace

bool ClippingPasses(Gpu& gpu) { return kClippingTest.Passes(gpu, std::nullopt); }

}  // namespace mxop::cuda
