#pragma once

#include <cstddef>

namespace mxop {

// From now on, the memory of a large CPU array is kept for the next one of its size. Otherwise
// each step maps its arrays afresh, and their page faults can cost more than its kernels.
//
// Some of stock's operators leave part of an output unwritten, which in fresh pages is zeros, and
// in a used block would be another array's values. So only an Overwriting gets blocks of the pool.
void PoolCpuMemory();

// While one of these exists, the blocks that its thread allocates may hold old values in their
// first `bytes`. The caller must write all of those before anything reads them.
class Overwriting {
 public:
  // A workspace is soon freed again, and so may borrow a larger block than an array may.
  explicit Overwriting(size_t bytes, bool is_workspace = false);
  Overwriting(const Overwriting&) = delete;
  ~Overwriting();
};

}  // namespace mxop
