// y[n, k, i, j] = bias[k] + sum over c, r and s of weight[k, c, r, s] * x[n, c, i + r, j + s],
// but for strides, dilation, padding, groups and a third axis. In float32.
//
// A convolution has three passes, which write y, dx and dweight. A deconvolution has the same three
// with x and y swapped, and so its forward pass is the one that writes dx.
#pragma once

#include "core/epilogue.h"
#include "core/image.h"
#include "core/view.h"
#include "cpu/context.h"

namespace mxop {

struct ConvolutionArgs {
  bool is_backward;
  Image x, y;           // going backward, y is dy. The rows of a volume's slices follow each other
  const float* weight;  // plain, as is its gradient
  Epilogue epilogue;    // for y, or else dx. If that is added to, it is no more than a bias
  Image dx;
  Output dweight;
  int64_t groups;
  Window slices, rows, columns;
  int64_t x_slices = 1, y_slices = 1;
  bool has_channels_last;  // whether a filter is (tap, channel). Only the direct kernels take that
  int tile;                // for Winograd: the outputs along a side, 2 or 4
  bool in_bfloat16;  // for the direct kernels. For y or dx, a group then reads an even count of
                     // channels

  // Some kernels multiply padding too, and that spreads NaN where it does not belong. So they set
  // this if a weight or its gradient is not finite. They have then changed no array that is added
  // to, and the direct kernels, which never give up, take over.
  bool* has_given_up;

  int64_t taps() const { return slices.size * rows.size * columns.size; }
  int64_t weight_size() const { return y.channels * (x.channels / groups) * taps(); }
};

// Each of the next two pairs has a kernel for y or dx, and one for dweight.

// For any window, as products of matrices. A dense layer is one too.
struct DirectConvolution {
  using Args = ConvolutionArgs;
  static void Run(const Args& args, cpu::Context& context);
};

struct DirectWeightGradient {
  using Args = ConvolutionArgs;
  static void Run(const Args& args, cpu::Context& context);
};

// For windows that are at least as large as their strides, and are not both strided and dilated.
struct WinogradConvolution {
  using Args = ConvolutionArgs;
  static void Run(const Args& args, cpu::Context& context);
};

struct WinogradWeightGradient {
  using Args = ConvolutionArgs;
  static void Run(const Args& args, cpu::Context& context);
};

// For dx, or for y if there is no stride, where that has too few channels to fill a vector. It and
// any addend are plain.
struct ThinConvolution {
  using Args = ConvolutionArgs;
  static void Run(const Args& args, cpu::Context& context);
};

// The rest take no volumes.

// For y, where x, y and any addend are plain, and an image has under 2^31 pixels.
struct PlanarConvolution {
  using Args = ConvolutionArgs;
  static void Run(const Args& args, cpu::Context& context);
};

// For y, with a few pixels in the whole batch.
struct DotConvolution {
  static constexpr int64_t kMostRows = 32;

  using Args = ConvolutionArgs;
  static void Run(const Args& args, cpu::Context& context);
};

// For all passes, and groups of so few channels that they fit in a vector. Depthwise is the
// narrowest.
struct NarrowConvolution {
  using Args = ConvolutionArgs;
  static void Run(const Args& args, cpu::Context& context);
};

// For the y of two or three layers in a row: a 1 × 1 one, a depthwise one, and perhaps another
// 1 × 1 one. Only the first x and the last y have data, and only the last layer may have an addend.
struct InvertedBottleneck {
  struct Args {
    ConvolutionArgs expansion, depthwise, projection;
  };
  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
