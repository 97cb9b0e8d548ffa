#include "dispatch/gpu_kernel.h"
#include "ops/clip_global_norm.h"
#include "src_cuda/backend/clip.h"
#include "src_cuda/runtime/own_stream.h"
#include "src_cuda/selftest/results.h"

namespace mxop::cuda {
namespace {

void TestClipping(Fixture& fixture) {
  const DType dtype = fixture.AnyFloat(), norm_dtype = ComputeDType(dtype);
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

bool ClippingPasses(Gpu& gpu) {
  static std::mutex mutex;
  static auto& tested = *new std::map<const Gpu*, bool>;
  const std::lock_guard lock(mutex);
  const auto [known, is_new] = tested.try_emplace(&gpu, false);
  if (!is_new) return known->second;
  TestResults& results = TestResults::Of(gpu, kClippingTest);
  const Span spans[] = {
      {DType::kFloat16, nullptr, 1}, {DType::kFloat32, nullptr, 1}, {DType::kFloat64, nullptr, 1}};
  const DryRun dry_run = Queue::DryRunOf(Clipping({spans, 3, 1}, DType::kFloat32, nullptr));
  try {
    known->second = results.Allows(dry_run.launches, OwnStream(gpu).stream());
  } catch (const std::runtime_error& error) {
    results.Fail(gpu, error.what());
  }
  return known->second;
}

}  // namespace mxop::cuda
