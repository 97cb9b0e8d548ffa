// ReLU, clip, leaky ReLU and PReLU as one rule, which a CPU sweep applies while it has the values
// in registers:
//
//   y = z > high ? high : z < least ? (leaks ? z * slope : low) : z
//
// Going forward, z is what the sweep's map gives. Going backward, z is worked out again from x and
// the channel's ScaleShift, and the sweep sees the gradient of z in place of dy.
#pragma once

#include <cstdint>

namespace mxop {

// z = (x - center) * first * second + shift, with the forward pass's own numbers. A mean and a
// variance would round otherwise, and put values next to a bound on its other side.
struct ScaleShift {
  double center;
  double first;
  double second;
  double shift;
};

struct Activation {
  enum class Kind { kRelu, kLeaky, kClip };

  Kind kind;
  double low;  // this and high are clip's
  double high;

  // Stock's kernels differ in what they make of NaN.
  double nan_value;
  double nan_gradient;  // less the slope

  const double* slopes;  // channel c takes element c % slope_count
  int64_t slope_count;
  ScaleShift*
      scale_shifts;  // one per channel, written forward and read backward; null where z is x

  bool has_addend;          // forward: the operands' second input is added to z first
  double* slope_gradients;  // backward: null, or one per channel
};

}  // namespace mxop
