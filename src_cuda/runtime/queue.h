// Puts work on a stream, and cuts its scratch memory. Nothing here copies to the host or waits.
//
// Work always has a dry run first. That finds how much scratch it takes, since the workspace can be
// asked for only once.
#pragma once

#include <cstdint>
#include <vector>

#include "src_cuda/runtime/stream.h"

namespace mxop::cuda {

struct DryRun {
  size_t scratch_bytes = 0;
  std::vector<const Kernel*> kernels;
};

class Queue;

// Returns false, with no array changed, if a library turns out not to support the case.
using Work = std::function<bool(Queue&)>;

// A dry run's addresses are never used, but must be aligned and overlap no array.
inline constexpr uintptr_t kNowhere = uintptr_t{1} << 62;

constexpr size_t RoundedForScratch(size_t bytes) { return (bytes + 255) / 256 * 256; }

class Queue {
 public:
  static DryRun DryRunOf(const Work& work);

  // `scratch` is as large as the dry run found.
  static bool Run(const Work& work, const Stream& stream, void* scratch);

  // The same, on the stream's workspace.
  static bool Run(const Work& work, const Stream& stream);

  template <class V>
  V* Allocate(int64_t count) {
    const uintptr_t address = scratch_ + seen_.scratch_bytes;
    seen_.scratch_bytes += RoundedForScratch(count * sizeof(V));
    return reinterpret_cast<V*>(address);
  }

  template <class Task>
  void Launch(int64_t blocks, const Task& task) {
    static_assert(sizeof task <= kMostArgumentBytes && std::is_trivially_copyable_v<Task>);
    Launch(kKernelOf<Task>, blocks, &task);
  }

  // Whether call() returns the status 0. A dry run leaves it out.
  template <class Call>
  bool CallLibrary(Call&& call) const {
    return !stream_ || call() == 0;
  }

  void Copy(void* to, const void* from, size_t bytes) const;

 private:
  Queue(const Stream* stream, uintptr_t scratch) : stream_(stream), scratch_(scratch) {}

  void Launch(const Kernel& kernel, int64_t blocks, const void* task);

  const Stream* const stream_;  // null in a dry run
  const uintptr_t scratch_;
  DryRun seen_;
};

}  // namespace mxop::cuda
