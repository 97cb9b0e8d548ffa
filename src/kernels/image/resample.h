// Each output pixel is a weighted sum of some input rows and columns. Bilinear resizing is one
// such map, and its gradient is the transposed one.
#pragma once

#include <vector>

#include "core/image.h"
#include "cpu/context.h"

namespace mxop {

struct Resample {
  struct Tap {
    int64_t input;
    float weight;
  };

  // For each output along one axis.
  using Taps = std::vector<std::vector<Tap>>;

  struct Args {
    Image from, to;
    const Taps &rows, &columns;
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
