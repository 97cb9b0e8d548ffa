#include "cpu/context.h"

#include <algorithm>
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

}  // namespace mxop::cpu
