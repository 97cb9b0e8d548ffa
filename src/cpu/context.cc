#include "cpu/context.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

namespace mxop::cpu {

std::shared_ptr<void> Context::FromHeap(size_t bytes) {
  static constexpr std::align_val_t kCacheLine{64};
  return {operator new(bytes, kCacheLine), [](void* block) { operator delete(block, kCacheLine); }};
}

// Never null, since kernels take a null pointer for an array that is left out.
void* Context::AllocateBytes(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
#ifndef __SANITIZE_ADDRESS__  // which can watch only the ends of separate blocks
  if (bytes <= sizeof small_ - used_)
    return small_ + std::exchange(used_, (used_ + bytes + 63) / 64 * 64);
#endif
  return blocks_.emplace_back(allocator_(bytes)).get();
}

struct Context::Arena {
  static constexpr size_t kBytes = 2 << 20;  // Linux backs only the part that is used

  std::shared_ptr<void> memory = FromHeap(kBytes);
  size_t used = 0;
};

void* Context::AllocateBytesFor([[maybe_unused]] int thread, size_t bytes) {
#ifndef __SANITIZE_ADDRESS__
  static const bool is_poisoned = std::getenv("_MXOP_POISON");
  thread_local const auto kept = std::make_shared<std::vector<Arena>>();
  if (!arenas_ && kept.use_count() == 1) {  // or else another context has them
    for (Arena& arena : *(arenas_ = kept)) arena.used = 0;
  }
  if (!arenas_) return AllocateBytes(bytes);
  if (size_t(thread) >= arenas_->size()) arenas_->resize(thread + 1);
  if (auto& [memory, used] = (*arenas_)[thread]; bytes < Arena::kBytes - used) {
    char* const own =
        static_cast<char*>(memory.get()) + std::exchange(used, (used + bytes + 63) / 64 * 64);
    return is_poisoned ? std::memset(own, 0xff, bytes) : own;
  }
#endif
  return AllocateBytes(bytes);
}

}  // namespace mxop::cpu
