// Elementwise kernels, in float32.
#pragma once

#include "core/view.h"
#include "cpu/context.h"

namespace mxop {

// With Phi the normal distribution, and phi its density:
//
//              forward                 backward
//   GELU       x * Phi(x)              dy * (Phi(x) + x * phi(x))
//   sigmoid    1 / (1 + exp(-x))       dy * y * (1 - y)
//   tanh       tanh(x)                 dy * (1 - y^2)
enum class UnaryOp { kGelu, kSigmoid, kTanh };

struct MapUnary {
  struct Args {
    UnaryOp op;
    bool is_backward;
    Operands operands;  // x is y, where the formula has that
  };

  static void Run(const Args& args, cpu::Context& context);
};

// The gradients of large + small, or of large * small. `small` has one value for each channel of
// the view, and the others have the view's size. `dlarge` may be dy.
struct BroadcastBackward {
  struct Args {
    View view;
    const float* dy;
    const float* large;  // this and `small` are null for a sum
    const float* small;
    float large_sign;  // -1 for what is subtracted
    float small_sign;
    Output dlarge;
    Output dsmall;
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
