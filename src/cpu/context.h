// What one call of a CPU kernel may use besides its arrays: threads, and a workspace.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace mxop::cpu {

class Context {
 public:
  // Returns memory that starts on a cache line, and is freed with its last pointer.
  using Allocator = std::shared_ptr<void> (*)(size_t bytes);

  static std::shared_ptr<void> FromHeap(size_t bytes);

  explicit Context(int threads, Allocator allocator = FromHeap)
      : threads(threads), allocator_(allocator) {}

  Context(const Context&) = delete;

  // The most to use. No result may depend on it.
  const int threads;

  // One whose workspace can be freed sooner.
  Context Nested() const { return Context(threads, allocator_); }

  // Uninitialized, and valid as long as the context. Call it before a parallel loop, not inside.
  template <class V>
  V* Allocate(int64_t count) {
    return static_cast<V*>(AllocateBytes(count * sizeof(V)));
  }

  // The same, for what only one thread of a parallel loop uses. It gets the memory that it had in
  // the last kernel, which is in its own cache and need not be taken from another core's.
  template <class V>
  V* AllocateFor(int thread, int64_t count) {
    return static_cast<V*>(AllocateBytesFor(thread, count * sizeof(V)));
  }

 private:
  struct Arena;

  void* AllocateBytes(size_t bytes);
  void* AllocateBytesFor(int thread, size_t bytes);

  const Allocator allocator_;
  std::vector<std::shared_ptr<void>> blocks_;
  std::shared_ptr<std::vector<Arena>> arenas_;  // by thread
  // For small calls, which would otherwise spend much of their time in malloc.
  size_t used_ = 0;
  alignas(64) char small_[16 << 10];
};

}  // namespace mxop::cpu
