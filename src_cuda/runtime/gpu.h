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
  // `libraries` is a dlopen handle through which the driver, NVRTC and cuDNN are found. Loads one
  // kernel, and throws std::runtime_error if anything but cuDNN is amiss.
  Gpu(void* libraries, int ordinal);

  // Makes the device's context the thread's, while it lives. CUDA's runtime uses the same context.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    const Driver& driver_;
  };

  // Loads the kernel at its first use, and compiles it unless it is in the cache. Needs a Scope.
  Handle Function(const Kernel& kernel);

  // A copy of `start` on the device, for the work of one stream. The first call with that stream
  // and that vector makes it, and it lasts. Null if the device has no room. Needs a Scope.
  template <class V>
  V* KeptFor(Handle stream, const std::vector<V>& start) {
    return static_cast<V*>(KeptFor(stream, start.data(), start.size() * sizeof(V)));
  }

  // All that a kernel's results might depend on: the source, the libraries and the kind of device.
  const std::string& identity() const { return identity_; }

  const int ordinal;
  const Driver driver;
  const std::optional<Cudnn> cudnn;
  const DiskCache cache;

 private:
  void* KeptFor(Handle stream, const void* start, size_t bytes);
  Handle Load(const Kernel& kernel, const std::string& image) const;

  const Nvrtc nvrtc_;
  int architecture_;
  std::string toolchain_;  // the part of the identity that compiled code depends on
  std::string identity_;
  Handle context_;
  std::vector<std::atomic<Handle>> functions_;
  std::mutex kept_mutex_;
  std::map<std::pair<Handle, const void*>, void*> kept_;
};

}  // namespace mxop::cuda
