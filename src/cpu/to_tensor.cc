#include "cpu/kernels.h"
#include "cpu/transpose.h"

namespace mxop::cpu {
namespace {

// Divides, where multiplying by 1 / 255 would be quicker, to give the same bits as stock MXNet.
constexpr auto kToUnit = [](int64_t /*channel*/) {
  return [](auto value) { return value / kPixelMax; };
};

}  // namespace

void ToTensorForward(const ToTensorArgs& args, int threads) {
  VisitNumber(args.image_dtype, [&](auto element) {
    using T = decltype(element);
    ImageToTensor<T, Compute<T>>(args, threads, kToUnit);
  });
}

void ToTensorBackward(const ToTensorArgs& args, int threads) {
  VisitNumber(args.image_dtype, [&](auto element) {
    using T = decltype(element);
    TensorToImage<T, Compute<T>>(args, threads, kToUnit);
  });
}

}  // namespace mxop::cpu
