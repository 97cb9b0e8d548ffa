#include "src_cuda/card/stream.h"

#include <limits>
#include <stdexcept>

#include "src_cuda/device/builtins.h"

namespace mxop::cuda {

void Stream::Launch(const Kernel& kernel, int64_t blocks, const void* task) const {
  if (blocks == 0) return;
  if (blocks > std::numeric_limits<int>::max()) {
    throw std::length_error("the data is too large for one launch on a GPU");
  }
  void* arguments[] = {const_cast<void*>(task)};
  gpu.driver.Check(gpu.driver.cuLaunchKernel(gpu.Function(kernel), blocks, 1, 1, kBlock, 1, 1, 0,
                                             stream_, arguments, nullptr),
                   "launch a kernel");
}

void Stream::Copy(void* to, const void* from, size_t bytes) const {
  gpu.driver.Check(gpu.driver.cuMemcpyDtoDAsync_v2(to, from, bytes, stream_), "copy an input");
}

size_t Scratch::AddBytes(size_t bytes) {
  if (memory_) throw std::logic_error("the workspace is already in use");
  const size_t offset = bytes_;
  bytes_ += DivideUp(bytes, kScratchAlignment) * kScratchAlignment;
  return offset;
}

char* Scratch::Memory() {
  if (!memory_) memory_ = static_cast<char*>(stream_.workspace_(bytes_));
  return memory_;
}

}  // namespace mxop::cuda
