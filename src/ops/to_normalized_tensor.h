// y[n, c, pixel] = (x[n, pixel, c] / 255 - mean[c]) / std[c], in float32
// dx[n, pixel, c] = dy[n, c, pixel] / 255 / std[c], in the dtype of x
#pragma once

#include <vector>

#include "ops/normalize.h"
#include "ops/to_tensor.h"

namespace mxop {

struct ToNormalizedTensorArgs {
  ToTensorArgs image;
  std::vector<double> mean;  // one value, or one per channel; 0 in the backward pass
  std::vector<double> std;
};

}  // namespace mxop
