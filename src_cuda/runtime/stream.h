// What an operator is given to work with on a device.
#pragma once

#include <functional>

#include "src_cuda/runtime/gpu.h"

namespace mxop::cuda {

// Returns device memory of at least this size, aligned to 256 bytes. It is valid for work on the
// stream until the next call.
using Workspace = std::function<void*(size_t bytes)>;

// The device's context is the thread's while this lives.
class Stream {
 public:
  Stream(Gpu& gpu, Handle handle, Handle cudnn, Workspace workspace)
      : gpu(gpu), handle(handle), cudnn(cudnn), workspace(std::move(workspace)), scope_(gpu) {}

  Gpu& gpu;
  const Handle handle;
  const Handle cudnn;  // bound to the stream, or null
  const Workspace workspace;

 private:
  const Gpu::Scope scope_;
};

}  // namespace mxop::cuda
