#include "dispatch/gpu_kernel.h"
#include "src_cuda/selftest/results.h"

namespace mxop::cuda {

bool RunTested(const SelfTest& test, const std::function<Work()>& through_cudnn, const Work& own,
               const Stream& stream) {
  TestResults& results = TestResults::Of(stream.gpu, test);
  const auto run = [&](const Work& work) {
    if (!work) return false;
    const DryRun dry_run = Queue::DryRunOf(work);
    return results.Allows(dry_run.launches, stream) && Queue::Run(work, stream, dry_run);
  };
  if (results.failed()) return false;
  Work preferred;
  try {
    preferred = through_cudnn();
  } catch (const std::runtime_error& error) {
    results.Fail(stream.gpu, error.what());
  }
  return run(preferred) || run(own);
}

}  // namespace mxop::cuda
