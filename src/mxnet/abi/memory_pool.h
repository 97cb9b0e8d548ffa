#pragma once

namespace mxop {

// From now on, the memory of a large CPU array is kept for the next one of its size. Otherwise
// each step maps its arrays afresh, and their page faults can cost more than its kernels.
void PoolCpuMemory();

}  // namespace mxop
