// Whether two ranges of memory share a byte, on any device.
#pragma once

#include <cstdint>

namespace mxop {

inline bool Overlap(const void* a, int64_t a_bytes, const void* b, int64_t b_bytes) {
  const auto a_start = reinterpret_cast<uintptr_t>(a), b_start = reinterpret_cast<uintptr_t>(b);
  return a_start < b_start + b_bytes && b_start < a_start + a_bytes;
}

}  // namespace mxop
