#include "cpu/context.h"

#include <algorithm>
#include <new>

namespace mxop::cpu {

std::shared_ptr<void> Context::FromHeap(size_t bytes) {
  static constexpr std::align_val_t kCacheLine{64};
  return {operator new(bytes, kCacheLine), [](void* block) { operator delete(block, kCacheLine); }};
}

// Never null, since kernels take a null pointer for an array that is left out.
void* Context::AllocateBytes(size_t bytes) {
  return blocks_.emplace_back(allocator_(std::max<size_t>(bytes, 1))).get();
}

}  // namespace mxop::cpu
