#include <vector>

#include "cpu/kernels.h"
#include "cpu/transpose.h"

namespace mxop::cpu {
namespace {

class Normalizers {
 public:
  explicit Normalizers(const ToNormalizedTensorArgs& args) {
    for (int64_t c = 0; c < args.image.channels; ++c) {
      channels_.emplace_back(ForChannel(args.mean, c), ForChannel(args.std, c));
      fit_float_ &= channels_.back().fits_float();
    }
  }

  bool fit_float() const { return fit_float_; }

  auto InFloat() const {
    return [this](int64_t c) { return [own = channels_[c]](float x) { return own.InFloat(x); }; };
  }

  auto InDouble() const {
    return [this](int64_t c) { return [own = channels_[c]](double x) { return own.InDouble(x); }; };
  }

 private:
  std::vector<PixelNormalizer> channels_;
  bool fit_float_ = true;
};

}  // namespace

void ToNormalizedTensorForward(const ToNormalizedTensorArgs& args, int threads) {
  const Normalizers normalizers(args);
  VisitNumber(args.image.image_dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (kFloatHolds<T>) {
      if (normalizers.fit_float()) {
        return ImageToTensor<T, float>(args.image, threads, normalizers.InFloat());
      }
    }
    ImageToTensor<T, double>(args.image, threads, normalizers.InDouble());
  });
}

void ToNormalizedTensorBackward(const ToNormalizedTensorArgs& args, int threads) {
  const Normalizers normalizers(args);
  VisitNumber(args.image.image_dtype, [&](auto element) {
    TensorToImage<decltype(element), double>(args.image, threads, normalizers.InDouble());
  });
}

}  // namespace mxop::cpu
