#include "src_cuda/kernels.h"
#include "src_cuda/patches.h"
#include "src_cuda/visit.h"

namespace mxop::cuda {
namespace {

template <template <class, class> class Task>
void Run(const ToTensorArgs& args, const Stream& stream) {
  VisitGpuNumber(args.image_dtype, [&](auto element) {
    LaunchPatches<Task<decltype(element), ToUnit>>(args, stream, [](Scratch&) { return ToUnit(); });
  });
}

}  // namespace

void ToTensorForward(const ToTensorArgs& args, const Stream& stream) {
  Run<ImageToTensor>(args, stream);
}

void ToTensorBackward(const ToTensorArgs& args, const Stream& stream) {
  Run<TensorToImage>(args, stream);
}

}  // namespace mxop::cuda
