// Brightness, contrast, saturation, hue and lighting of one picture, with 1 or 3 channels last.
#pragma once

#include <vector>

#include "core/view.h"
#include "cpu/context.h"

namespace mxop {

struct Adjustment {
  enum Kind { kBrightness, kContrast, kSaturation, kHue, kLighting };

  Kind kind;
  float amount[3];  // a factor, or for the hue a share of a turn. Lighting adds one to each channel
};

struct AdjustColours {
  // Each adjustment's result takes the dtype: bytes are clipped, and integers are cut towards zero.
  struct Args {
    const std::vector<Adjustment>& adjustments;
    DType dtype;
    int64_t pixels, channels;
    const void* x;
    Output out;                // y, which may be x, or else dx
    const void* dy = nullptr;  // for the gradient, of floats only
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
