// The shape of a convolution, and how to run our kernels on it.
//
// A deconvolution is described by the convolution from its output to its data. So x is always the
// array that the window slides over.
#pragma once

#include "kernels/convolution/sides.h"
#include "mxnet/operands/images.h"

namespace mxop {

// kernels/convolution/convolution.h says what each can do, and convolution_choice.h picks one.
enum class Algorithm {
  kStock,
  kDirect,
  kDots,
  kNarrow,
  kSmallTiles,
  kLargeTiles,
  kPlanar,
  kThin,
  kBfloat16
};

// What an operator's arguments say.
struct Windows {
  Windows(Window both, bool is_transposed)
      : all{Window(), both, both}, is_transposed(is_transposed) {}
  explicit Windows(const nnvm::NodeAttrs& attrs);

  std::array<Window, 3> all;
  bool is_transposed;
  bool has_bias = false;
  bool has_target = false;  // a deconvolution's padding then follows from its shapes
};

class ConvolutionShape {
 public:
  // `result` is the forward pass's.
  ConvolutionShape(const Windows& windows, const mxnet::TShape& data, const mxnet::TShape& weight,
                   const mxnet::TShape& result);

  int64_t x_channels() const { return groups * inputs; }
  int64_t y_channels() const { return groups * outputs; }
  bool is_volume() const { return sides[0].inputs * sides[0].outputs * sides[0].window.size > 1; }

  // A dense layer in all but name, as in squeeze-and-excitation.
  bool IsDense() const {
    const auto is_point = [](const Side& side) {
      return side.window.stride == 1 && !side.window.pad;
    };
    return groups == 1 && taps * x_pixels == 1 && std::all_of(sides.begin(), sides.end(), is_point);
  }

  // Stock's own deconvolution, which takes no volumes, misplaces such windows.
  bool IsWrongWithoutMkldnn() const {
    const auto is_hard = [](const Side& side) {
      return std::min(side.window.stride, side.window.dilation) > 1;
    };
    return is_transposed && rank < 5 && std::any_of(sides.begin(), sides.end(), is_hard);
  }

  // Of the weights. It happens with some volumes that are no deeper than their windows.
  bool HasWrongGradientInMkldnn() const {
    const auto is_hard = [](const Side& side) {
      return side.window.stride > 1 && side.window.pad > 0;
    };
    return rank == 5 && outputs >= 8 && std::any_of(sides.begin(), sides.end(), is_hard);
  }

  // Of the data. It may fail to reorder the weights of a deconvolution to one channel in a group.
  bool HasNoGradientInMkldnn() const { return is_transposed && inputs == 1 && outputs > 1; }

  // Of stock's result, or else of its data's gradient.
  int64_t BlockInStock(bool is_forward) const { return blocks_[is_forward == is_transposed]; }

  const bool is_transposed, has_bias, has_target;
  const int rank;  // of the arrays
  const int64_t batch;
  int64_t inputs;  // these channels are those of one group
  const int64_t groups, outputs;
  std::array<Side, 3> sides;
  int64_t taps = 1, x_pixels = 1, y_pixels = 1;  // of an image
  double useless = 0;                            // the share of the taps that meet padding
  bool has_channels_last = false;
  bool fits;  // MXNet lets users pass any array to backward(). If not, ignore the rest

 private:
  int64_t FindBlockInStock(bool of_x) const;
  void Simplify();

  int64_t blocks_[2] = {1, 1};  // of y and of x
};

bool HasChannelsFirst(const nnvm::NodeAttrs& convolution);

// The operator's forward pass. `args` have just its arrays, with its data as x and its result as y.
void ConvolveData(Call& call, const ConvolutionShape& shape, Algorithm algorithm,
                  ConvolutionArgs args);

// Its backward pass, with the arrays named in the same way.
void ConvolveGradient(Call& call, const ConvolutionShape& shape, Algorithm of_data,
                      Algorithm of_weight, ConvolutionArgs args);

// A dense layer's rows are the pixels of one image, with its channels last.
inline Image RowsOf(const Output& array, int64_t size, int64_t channels) {
  return {static_cast<float*>(array.data), 1, channels, 1, size / channels, channels, array.adds()};
}

// A dense layer's forward pass, with kDirect, kBfloat16 or kDots.
void ConvolveRows(Call& call, Algorithm algorithm, ConvolutionArgs args);

}  // namespace mxop
