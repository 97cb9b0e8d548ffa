// y[n, c, pixel] = x[n, pixel, c] / 255, in float32
// dx[n, pixel, c] = dy[n, c, pixel] / 255, in the dtype of x
#pragma once

#include "core/view.h"
#include "ops/affine.h"

namespace mxop {

inline constexpr float kPixelMax = 255;

struct ToTensorArgs {
  DType image_dtype;
  int64_t images;
  int64_t pixels;
  int64_t channels;
  const void* in;  // must not overlap out
  Output out;
};

// to_tensor and then normalize, as one step on a channel's pixels.
class PixelNormalizer {
 public:
  PixelNormalizer() = default;

  PixelNormalizer(double mean, double std) : mean_(mean), std_(std) {
    const AffineChannel channel{mean * kPixelMax, 1 / std / kPixelMax, 0};
    Solution<float, Formula> solution;
    solution.center = center_ = channel.center;
    fits_float_ = Formula{&channel}.Solve(0, solution) == Verdict::kReady;
    factors_[0] = solution.factors[0];
    factors_[1] = solution.factors[1];
  }

  // Whether InFloat may be used, for a pixel that a float holds exactly.
  bool fits_float() const { return fits_float_; }

  float InFloat(float pixel) const { return Formula::Map(factors_, pixel - center_, pixel); }
  double InDouble(double pixel) const { return (pixel / kPixelMax - mean_) / std_; }

 private:
  using Formula = AffineFormula<const AffineChannel*>;

  double mean_;
  double std_;
  float center_;
  float factors_[2];
  bool fits_float_;
};

template <class T>
constexpr bool kFloatHolds = sizeof(T) <= 2 || std::is_same_v<T, float>;

}  // namespace mxop
