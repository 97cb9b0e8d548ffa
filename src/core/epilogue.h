// What a layer does to its sums before it writes them, in this order. All of it is worked out
// afresh at each call, so none of it can be stale.
#pragma once

#include <limits>

#include "core/image.h"
#include "core/program.h"

namespace mxop {

struct Epilogue {
  // Each of these is null, or has a value for each channel.
  const float* bias = nullptr;
  struct {
    const float *gamma, *beta, *mean, *variance;
    float eps;
  } norm = {};

  Image addend = {};  // it has no data, or has the output's shape and does not overlap it
  bool adds_first = false;

  float low = -std::numeric_limits<float>::infinity(), high = -low;
  bool nan_is_low = false;  // as in MKLDNN's ReLU
  bool leaks = false;       // instead of those: what is not positive is multiplied by the slope

  // Any further steps. Their inputs are the value so far, the addend, and the slope.
  const Program* program = nullptr;
  Value result = {};

  const float* slopes = nullptr;  // null, or one for each channel
  float slope = 0;                // if it is null
};

}  // namespace mxop
