// Puts work on a stream, and cuts its scratch memory. Nothing here copies to the host or waits.
//
// Work always has a dry run first. That finds how much scratch it takes, since the workspace can be
// asked for only once, and which kernels it launches, since each must pass a self-test before it
// serves.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "src_cuda/runtime/stream.h"

namespace mxop::cuda {

// One of our kernels, or else one way of calling a library.
struct Launched {
  const Kernel* kernel;
  std::string library_call;

  std::string Name() const { return kernel ? kernel->Name() : library_call; }
  bool operator==(const Launched& other) const {
    return kernel == other.kernel && library_call == other.library_call;
  }
};

// Each is listed once.
struct Launches : std::vector<Launched> {
  bool Has(const Launched& launch) const;
  void Add(const Launched& launch);
};

struct DryRun {
  size_t scratch_bytes = 0;
  Launches launches;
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
  static bool Run(const Work& work, const Stream& stream, const DryRun& dry_run);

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

  // Returns what call() does. A dry run only notes the name, and returns true.
  template <class Call>
  bool CallLibrary(const std::string& name, Call&& call) {
    if (stream_) return call();
    seen_.launches.Add({nullptr, name});
    return true;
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
