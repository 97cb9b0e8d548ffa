#include "src_cuda/stream.h"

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

size_t Scratch::AddBytes(size_t bytes) {
  constexpr int64_t kAlignment = 256;
  if (memory_) throw std::logic_error("the workspace is already in use");
  const size_t offset = bytes_;
  bytes_ += DivideUp(bytes, kAlignment) * kAlignment;
  return offset;
}

char* Scratch::Memory() {
  if (!memory_) memory_ = static_cast<char*>(stream_.workspace_(bytes_));
  return memory_;
}

const void* Scratch::CopyOf(const void* data, Part<char> part) {
  if (part.count == 0) return data;
  const Driver& driver = stream_.gpu.driver;
  driver.Check(driver.cuMemcpyDtoDAsync_v2(At(part), data, part.count, stream_.stream_),
               "copy an input");
  return At(part);
}

}  // namespace mxop::cuda
