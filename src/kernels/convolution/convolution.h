// y[n, k, i, j] = bias[k] + sum over c, r and s of weight[k, c, r, s] * x[n, c, i + r, j + s],
// but for strides, dilation, padding and groups. In float32.
#pragma once

#include "core/epilogue.h"
#include "core/image.h"
#include "core/view.h"
#include "cpu/context.h"

namespace mxop {

struct ConvolutionArgs {
  bool is_backward;
  Image x, y;           // going backward, y is dy
  const float* weight;  // plain, as is its gradient
  Epilogue epilogue;    // going forward. If y is added to, it is no more than a bias
  Image dx;
  Output dweight;
  int64_t groups;
  Window rows, columns;
  int tile;  // for Winograd: the outputs along a side, 2 or 4

  // The kernels multiply padding too, and that spreads NaN where stock may not. So they set this if
  // a weight or its gradient is not finite. They have then changed no array that is added to. Those
  // that have only a forward pass never give up.
  bool* has_given_up;

  int64_t taps() const { return rows.size * columns.size; }
  int64_t weight_size() const { return y.channels * (x.channels / groups) * taps(); }
};

// For 3 x 3 windows with a stride of 1.
struct WinogradConvolution {
  using Args = ConvolutionArgs;
  static void Run(const Args& args, cpu::Context& context);
};

// The forward pass for any window, as products of matrices. A dense layer is one too.
struct DirectConvolution {
  using Args = ConvolutionArgs;
  static void Run(const Args& args, cpu::Context& context);
};

// The same, where x, y and any addend are plain, and an image has under 2^31 pixels.
struct PlanarConvolution {
  using Args = ConvolutionArgs;
  static void Run(const Args& args, cpu::Context& context);
};

// The same, for a few pixels in the whole batch.
struct DotConvolution {
  static constexpr int64_t kMostRows = 32;

  using Args = ConvolutionArgs;
  static void Run(const Args& args, cpu::Context& context);
};

// For any window, and groups of so few channels that they fit in a vector. Depthwise is the
// narrowest.
struct NarrowConvolution {
  using Args = ConvolutionArgs;
  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
