#pragma once

#include <cstddef>

namespace mxop {

inline constexpr size_t kLeastPooledBytes = 1 << 20;

// From now on, the memory of a large CPU array is kept for the next one of its size. Otherwise
// each step maps its arrays afresh, and their page faults can cost more than its kernels.
void PoolCpuMemory();

}  // namespace mxop
