#include "dispatch/gpu_kernel.h"
#include "src_cuda/selftest/proof.h"

namespace mxop::cuda {

bool RunTested(const Script& test, const std::function<Work()>& through_cudnn, const Work& own,
               const Stream& stream) {
  Proof& proof = Proof::Of(stream.gpu, test);
  const auto run = [&](const Work& work) {
    if (!work) return false;
    const Rehearsal rehearsal = Queue::Rehearse(work);
    return proof.Admits(rehearsal.launches, stream) && Queue::Run(work, stream, rehearsal);
  };
  if (proof.failed()) return false;
  Work preferred;
  try {
    preferred = through_cudnn();
  } catch (const std::runtime_error& error) {
    proof.Fail(stream.gpu, error.what());
  }
  return run(preferred) || run(own);
}

}  // namespace mxop::cuda
