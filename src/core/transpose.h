// Between images and float32 tensors:
//
// tensor[n, c, pixel] = (image[n, pixel, c] / 255 - mean[c]) / std[c]
// image[n, pixel, c] = (tensor[n, c, pixel] / 255 - mean[c]) / std[c]
#pragma once

#include "core/affine.h"
#include "core/backend.h"

namespace mxop {

inline constexpr float kPixelMax = 255;

struct TransposeArgs {
  bool to_image;
  DType image_dtype;
  int64_t images;
  int64_t pixels;
  int64_t channels;
  const void* in;  // on the CPU, it must not overlap out
  Output out;
  MeanStdLists scaling;  // if empty, the division by 255 gives the same bits as stock MXNet's
};

// The change of one channel's pixels.
class PixelNormalizer {
 public:
  PixelNormalizer() = default;

  PixelNormalizer(double mean, double std) : mean_(mean), std_(std) {
    using Formula = AffineFormula<const AffineChannel*>;
    const AffineChannel channel{mean * kPixelMax, 1 / std / kPixelMax, 0};
    Solution<float, Formula> solution;
    solution.center = center_ = channel.center;
    const SolveStatus status = Formula{&channel}.Solve(0, solution);
    fits_float_ = status == SolveStatus::kReady && solution.factors[0] == 1;
    scale_ = solution.factors[1];
    shift_ = solution.factors[2];
  }

  // Whether InFloat may be used, for a pixel that a float holds exactly.
  bool fits_float() const { return fits_float_; }

  float InFloat(float pixel) const { return (pixel - center_) * scale_ + shift_; }
  double InDouble(double pixel) const { return (pixel / kPixelMax - mean_) / std_; }

 private:
  double mean_;
  double std_;
  float center_;
  float scale_;
  float shift_;
  bool fits_float_;
};

template <class T>
constexpr bool kFloatHolds = sizeof(T) <= 2 || std::is_same_v<T, float>;

}  // namespace mxop
