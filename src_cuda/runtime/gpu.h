// One device, with the kernels that have been loaded onto it.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "src_cuda/runtime/cache.h"
#include "src_cuda/runtime/kernel.h"
#include "src_cuda/runtime/libraries.h"

namespace mxop::cuda {

class Gpu {
 public:
  // The dlopen handles through which each is found.
  struct Libraries {
    void *driver, *nvrtc, *cudnn;
  };

  // Loads one kernel, and throws std::runtime_error if anything but cuDNN is amiss. Loading
  // allocates, which can deadlock with NCCL's launches. So it holds `allocation_mutex`, as MXNet
  // does for those.
  Gpu(Libraries libraries, int ordinal, std::mutex* allocation_mutex = nullptr);

  // Makes the device's context the thread's, while it lives. CUDA's runtime uses the same context.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    const Driver& driver_;
  };

  // The compiled kernel, from the cache if it is there. It calls nothing of the driver's.
  const std::string& Image(const Kernel& kernel) const;

  // Loads the kernel at its first use. Needs a Scope.
  Handle Function(const Kernel& kernel);

  // All that a kernel's results might depend on: the source, the libraries and the kind of device.
  const std::string& identity() const { return identity_; }

  const int ordinal;
  const Driver driver;
  const Nvrtc nvrtc;
  const std::optional<Cudnn> cudnn;
  const DiskCache cache;

 private:
  std::mutex* const allocation_mutex_;
  int architecture_;
  std::string toolchain_;  // the part of the identity that compiled code depends on
  std::string identity_;
  Handle context_;
  std::vector<std::atomic<Handle>> functions_;
};

}  // namespace mxop::cuda
