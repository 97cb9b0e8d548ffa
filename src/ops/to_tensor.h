// y[n, c, pixel] = x[n, pixel, c] / 255, in float32
// dx[n, pixel, c] = dy[n, c, pixel] / 255, in the dtype of x
#pragma once

#include "core/view.h"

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

}  // namespace mxop
