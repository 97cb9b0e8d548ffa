// For ops/NAME_gpu.cc, which compiles an operator's kernels for the GPU and holds their self-test.
#pragma once

#include "dispatch/cpu.h"
#include "dispatch/gpu.h"
#include "src_cuda/backend/backend.h"
#include "src_cuda/selftest/fixture.h"

namespace mxop::cuda {

// The two ways to do a kernel's work. Both refer to `args`.
template <class Kernel>
Work OwnWork(const typename Kernel::Args& args) {
  return [&args](Queue& queue) {
    Backend backend(queue);
    Kernel::Run(args, backend);
    return true;
  };
}

// Empty where cuDNN does not apply. A kernel that can use it has an overload, in src_cuda/cudnn.
template <class Kernel>
Work CudnnWork(Kernel, const typename Kernel::Args&, const Stream&) {
  return {};
}

// For a self-test: runs the kernel on the fixture's copy for the GPU, and on its copy for the CPU.
template <class Kernel>
void RunOnBoth(Fixture& fixture, const typename Kernel::Args& args) {
  const Work through_cudnn = CudnnWork(Kernel(), args, fixture.stream);
  fixture.RunOnBoth(through_cudnn ? through_cudnn : OwnWork<Kernel>(args), [&] {
    cpu::Context context(1);
    cpu::Run<Kernel>(args, context);
  });
}

// Does the work through cuDNN if it can, or else with our own kernels. Returns as Run does.
bool RunTested(const SelfTest& test, const std::function<Work()>& through_cudnn, const Work& own,
               const Stream& stream);

}  // namespace mxop::cuda

// Use it in the namespace mxop::cuda.
#define MXOP_GPU_KERNEL(Kernel, self_test)                                        \
  template <>                                                                     \
  bool Run<Kernel>(const Kernel::Args& args, const Stream& stream) {              \
    const auto through_cudnn = [&] { return CudnnWork(Kernel(), args, stream); }; \
    return RunTested(self_test, through_cudnn, OwnWork<Kernel>(args), stream);    \
  }
