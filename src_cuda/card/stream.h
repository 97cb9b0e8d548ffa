// Where an operator's work is queued. Nothing here allocates, copies to the host or waits.
#pragma once

#include <functional>

#include "core/overlap.h"
#include "core/view.h"
#include "src_cuda/card/gpu.h"

namespace mxop::cuda {

// Returns device memory of at least this size, aligned to 256 bytes. It is valid for work on the
// stream until the next call.
using Workspace = std::function<void*(size_t bytes)>;

inline constexpr int64_t kScratchAlignment = 256;

class Stream {
 public:
  // `cudnn` is a cuDNN handle that is bound to `stream`, or null.
  Stream(Gpu& gpu, Handle stream, Handle cudnn, Workspace workspace)
      : gpu(gpu), cudnn(cudnn), scope_(gpu), stream_(stream), workspace_(std::move(workspace)) {}

  template <class Task>
  void Launch(int64_t blocks, const Task& task) const {
    static_assert(sizeof task <= kMostArgumentBytes && std::is_trivially_copyable_v<Task>);
    Launch(kKernelOf<Task>, blocks, &task);
  }

  Gpu& gpu;
  const Handle cudnn;

 private:
  friend class Backend;
  friend class Scratch;

  void Launch(const Kernel& kernel, int64_t blocks, const void* task) const;
  void Copy(void* to, const void* from, size_t bytes) const;

  const Gpu::Scope scope_;
  const Handle stream_;
  const Workspace workspace_;
};

// Cuts the workspace into parts. It is asked for once, so all parts come before the first At.
class Scratch {
 public:
  explicit Scratch(const Stream& stream) : stream_(stream) {}

  template <class T>
  struct Part {
    size_t offset;
    int64_t count;
  };

  template <class T>
  Part<T> Add(int64_t count) {
    return {AddBytes(count * sizeof(T)), count};
  }

  // Null if the part is empty.
  template <class T>
  T* At(Part<T> part) {
    return part.count ? reinterpret_cast<T*>(Memory() + part.offset) : nullptr;
  }

 private:
  size_t AddBytes(size_t bytes);
  char* Memory();

  const Stream& stream_;
  size_t bytes_ = 0;
  char* memory_ = nullptr;
};

}  // namespace mxop::cuda
