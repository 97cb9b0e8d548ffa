#include "src_cuda/runtime/queue.h"

#include <limits>
#include <stdexcept>

#include "src_cuda/device/builtins.h"

namespace mxop::cuda {

DryRun Queue::DryRunOf(const Work& work) {
  Queue queue(nullptr, kNowhere);
  work(queue);
  return std::move(queue.seen_);
}

bool Queue::Run(const Work& work, const Stream& stream, void* scratch) {
  Queue queue(&stream, reinterpret_cast<uintptr_t>(scratch));
  return work(queue);
}

bool Queue::Run(const Work& work, const Stream& stream) {
  const size_t bytes = DryRunOf(work).scratch_bytes;
  return Run(work, stream, bytes ? stream.workspace(bytes) : nullptr);
}

void Queue::Launch(const Kernel& kernel, int64_t blocks, const void* task) {
  if (blocks == 0) return;
  if (blocks > std::numeric_limits<int>::max()) {
    throw std::length_error("the data is too large for one launch on a GPU");
  }
  if (!stream_) return seen_.kernels.push_back(&kernel);
  Gpu& gpu = stream_->gpu;
  void* arguments[] = {const_cast<void*>(task)};
  gpu.driver.Check(gpu.driver.cuLaunchKernel(gpu.Function(kernel), blocks, 1, 1, kBlock, 1, 1, 0,
                                             stream_->handle, arguments, nullptr),
                   "launch a kernel");
}

void Queue::Copy(void* to, const void* from, size_t bytes) const {
  if (!stream_) return;
  const Driver& driver = stream_->gpu.driver;
  driver.Check(driver.cuMemcpyDtoDAsync_v2(to, from, bytes, stream_->handle), "copy an input");
}

}  // namespace mxop::cuda
