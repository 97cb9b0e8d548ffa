// A stream with a workspace, for the little work that is done outside MXNet's engine.
#pragma once

#include "src_cuda/runtime/stream.h"

namespace mxop::cuda {

class OwnStream {
 public:
  explicit OwnStream(Gpu& gpu) : gpu_(gpu), scope_(gpu) {
    driver_.Check(driver_.cuStreamCreate(&handle_, Driver::kNonBlockingStream), "make a stream");
  }

  ~OwnStream() {
    Release();
    driver_.cuStreamDestroy_v2(handle_);
  }

  Stream stream() {
    const auto workspace = [this](size_t bytes) {
      Release();
      driver_.Check(driver_.cuMemAlloc_v2(&memory_, bytes), "allocate memory");
      return memory_;
    };
    return {gpu_, handle_, nullptr, workspace};
  }

 private:
  void Release() {
    if (!memory_) return;
    driver_.cuStreamSynchronize(handle_);
    driver_.cuMemFree_v2(memory_);
    memory_ = nullptr;
  }

  Gpu& gpu_;
  const Driver& driver_ = gpu_.driver;
  const Gpu::Scope scope_;
  Handle handle_ = nullptr;
  void* memory_ = nullptr;
};

}  // namespace mxop::cuda
