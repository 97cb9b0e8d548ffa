#include "kernels/kernels.h"
#include "src_cuda/backend/backend.h"
#include "src_cuda/cudnn/batch_norm.h"

namespace mxop::cuda {
namespace {

template <class Kernel>
void RunOne(const void* given, const Stream& stream) {
  const auto& args = *static_cast<const typename Kernel::Args*>(given);
  if constexpr (std::is_same_v<Kernel, BatchNormForward>) {
    if (TryCudnnForward(args, stream)) return;
  } else if constexpr (std::is_same_v<Kernel, BatchNormBackward>) {
    if (TryCudnnBackward(args, stream)) return;
  }
  Backend::Run<Kernel>(args, stream);
}

template <class... Kernels>
auto Find(KernelList<Kernels...>, int index) {
  static constexpr void (*kTable[])(const void*, const Stream&) = {RunOne<Kernels>...};
  return kTable[index];
}

}  // namespace

void RunKernel(int index, const void* args, const Stream& stream) {
  Find(AllKernels(), index)(args, stream);
}

}  // namespace mxop::cuda
