#include "src_cuda/kernels.h"
#include "src_cuda/normalize_table.h"
#include "src_cuda/patches.h"
#include "src_cuda/visit.h"

namespace mxop::cuda {
namespace {

template <template <class, class> class Task>
void Run(const ToNormalizedTensorArgs& args, const Stream& stream) {
  VisitGpuNumber(args.image.image_dtype, [&](auto element) {
    LaunchPatches<Task<decltype(element), ToNormalized>>(args.image, stream, [&](Scratch& scratch) {
      return ToNormalized{MakeTable(args.mean, args.std, scratch, stream)};
    });
  });
}

}  // namespace

void ToNormalizedTensorForward(const ToNormalizedTensorArgs& args, const Stream& stream) {
  Run<ImageToTensor>(args, stream);
}

void ToNormalizedTensorBackward(const ToNormalizedTensorArgs& args, const Stream& stream) {
  Run<TensorToImage>(args, stream);
}

}  // namespace mxop::cuda
