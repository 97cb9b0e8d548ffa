// For src_cuda/operators, where each file compiles kernels for the GPU and holds their self-test.
#pragma once

#include "dispatch/cpu.h"
#include "dispatch/gpu.h"
#include "src_cuda/backend/backend.h"
#include "src_cuda/selftest/self_test.h"

namespace mxop::cuda {

// Refers to `args`.
template <class Kernel>
Work OwnWork(const typename Kernel::Args& args) {
  return [&args](Queue& queue) {
    Backend backend(queue);
    Kernel::Run(args, backend);
    return true;
  };
}

// For a self-test: does the work on the fixture's copy for the GPU, and runs the kernel on its copy
// for the CPU.
template <class Kernel>
void RunOnBoth(Fixture& fixture, const typename Kernel::Args& args, const Work& work) {
  fixture.RunOnBoth(work, [&] {
    cpu::Context context(1);
    cpu::Run<Kernel>(args, context);
  });
}

template <class Kernel>
void RunOnBoth(Fixture& fixture, const typename Kernel::Args& args) {
  RunOnBoth<Kernel>(fixture, args, OwnWork<Kernel>(args));
}

// Returns whether cuDNN has done the pass. A kernel that can use it specializes it.
template <class Kernel>
bool RunThroughCudnn(Kernel, const typename Kernel::Args&, const Stream&) {
  return false;
}

// The self-test that launches all that a call can, and its dtype if it has one.
using TestAndDType = std::pair<const SelfTest*, std::optional<DType>>;

template <class Kernel>
TestAndDType TestOf(const typename Kernel::Args& args);

template <class Kernel>
bool RunIfPassed(const typename Kernel::Args& args, const Stream& stream) {
  const auto [test, dtype] = TestOf<Kernel>(args);
  if (dtype) VisitGpuNumber(*dtype, [](auto) {});  // which refuses any other
  return test->Passes(stream.gpu, dtype) &&
         (RunThroughCudnn(Kernel(), args, stream) || Queue::Run(OwnWork<Kernel>(args), stream));
}

}  // namespace mxop::cuda

// Use it in the namespace mxop::cuda. `dtype` is an expression of `args`, and the same in both of
// an operator's passes. With std::nullopt, all dtypes are tested together.
#define MXOP_GPU_KERNEL(Kernel, self_test, dtype)                          \
  template <>                                                              \
  TestAndDType TestOf<Kernel>([[maybe_unused]] const Kernel::Args& args) { \
    return {&self_test, dtype};                                            \
  }                                                                        \
  template <>                                                              \
  bool Run<Kernel>(const Kernel::Args& args, const Stream& stream) {       \
    return RunIfPassed<Kernel>(args, stream);                              \
  }
