#pragma once

#include <sys/mman.h>

#include <cstdint>

#include "core/image.h"
#include "core/view.h"

namespace mxop::cpu {

// A large output is usually fresh memory, and faulting it in 4 KB at a time takes longer than any
// kernel here. This is only advice: where Linux declines, nothing else changes.
inline void AdviseHugePages(const Output& out, int64_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  if (out.request != Request::kWrite || bytes < int64_t{2 * kHugePage}) return;
  const auto address = reinterpret_cast<uintptr_t>(out.data);
  const uintptr_t begin = (address + kHugePage - 1) & ~(kHugePage - 1);
  const uintptr_t end = (address + bytes) & ~(kHugePage - 1);
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}

inline void AdviseHugePages(const Image& out) {
  if (out.data && !out.adds)
    AdviseHugePages({out.data, Request::kWrite}, out.size() * sizeof(float));
}

}  // namespace mxop::cpu
