// Bilinear samples of images at the places of a grid, from -1 to 1. Outside an image are zeros.
#pragma once

#include "core/image.h"
#include "cpu/context.h"

namespace mxop {

// All are plain, and an image has under 2^31 pixels. The grid's channels are across and down.
struct SampleGrid {
  struct Args {
    bool is_backward;
    Image x, grid, y;  // going backward, y is dy
    Image dx, dgrid;   // these are added to
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
