// Bilinear resizing of pictures (batch, height, width, channels), as OpenCV's INTER_LINEAR defines
// it. Bytes get its very values.
#pragma once

#include "core/dtype.h"
#include "cpu/context.h"

namespace mxop {

struct ResizePictures {
  static constexpr int kMostChannels = 4;

  struct Size {
    int64_t height, width;
  };

  struct Args {
    DType dtype;  // uint8 or float32
    int64_t batch, channels;
    Size from, to;
    const void* x;
    void* y;
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
