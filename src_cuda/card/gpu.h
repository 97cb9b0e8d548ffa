// One card, with the kernels that have been loaded onto it.
#pragma once

#include <atomic>
#include <vector>

#include "src_cuda/card/kernel.h"
#include "src_cuda/card/libraries.h"

namespace mxop::cuda {

class Gpu {
 public:
  // `libraries` is a dlopen handle through which the driver, NVRTC and cuDNN are found. Compiles
  // and loads one kernel, and throws std::runtime_error if anything is amiss.
  Gpu(void* libraries, int ordinal);

  // Makes the card's context the thread's, while it lives. CUDA's runtime uses the same context.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    const Driver& driver_;
  };

  // Compiles and loads the kernel at its first use. Needs a Scope.
  Handle Function(const Kernel& kernel);

  const Driver driver;
  const Cudnn cudnn;

 private:
  const Nvrtc nvrtc_;
  int architecture_;
  Handle context_;
  std::vector<std::atomic<Handle>> functions_;
};

}  // namespace mxop::cuda
