// Which kernel serves a convolution. The shapes alone decide, so runs repeat.
#pragma once

#include "mxnet/binding/images.h"
#include "ops/convolution.h"

namespace mxop {

// The direct kernel has no backward pass.
enum class Algorithm { kDirect, kNarrow, kSmallTiles, kLargeTiles };

struct Windows {
  explicit Windows(const nnvm::NodeAttrs& attrs) {
    const auto size = PairOf(attrs, "kernel", 1), stride = PairOf(attrs, "stride", 1);
    const auto pad = PairOf(attrs, "pad", 0), dilation = PairOf(attrs, "dilate", 1);
    rows = {size[0], stride[0], pad[0], dilation[0]};
    columns = {size[1], stride[1], pad[1], dilation[1]};
  }

  Window rows, columns;
};

struct ConvolutionShape : Windows {
  ConvolutionShape(const Windows& windows, const mxnet::TShape& x, const mxnet::TShape& weight,
                   const mxnet::TShape& y, bool is_forward)
      : Windows(windows),
        is_forward(is_forward),
        x(x),
        y(y),
        inputs(weight[1]),
        groups(x[1] / std::max<int64_t>(inputs, 1)),
        outputs(y[1] / std::max<int64_t>(groups, 1)) {}

  // MXNet lets users pass any array to backward().
  bool Fits(int64_t filters) const {
    const auto fits = [&](Window window, int axis) {
      const int64_t room = x[axis] + 2 * window.pad - (window.size - 1) * window.dilation - 1;
      return window.pad >= 0 && room >= 0 && y[axis] == room / window.stride + 1;
    };
    return y[0] == x[0] && y[1] == filters && fits(columns, x.ndim() - 1) &&
           (x.ndim() == 3 || fits(rows, 2));
  }

  // Of stock's y, or else of its dx. MKLDNN uses the widest blocks that no group has to share.
  int64_t BlockInStock() const {
    const bool is_depthwise = groups > 1 && inputs == 1 && outputs == 1;
    for (int64_t block = WidestBlock(); block >= 8; block /= 2) {
      const bool suits = inputs % block == 0 || (is_forward && groups == 1 && inputs == 3);
      if (is_depthwise ? groups % block == 0 : suits && outputs % block == 0) {
        return IsBlockedInStock(is_depthwise) ? block : 1;
      }
    }
    return 1;
  }

  // MKLDNN's kernels for blocks leave some windows to one for plain arrays.
  bool IsBlockedInStock(bool is_depthwise) const {
    for (const Window window : {rows, columns}) {
      if (window.pad > std::min<int64_t>((window.size - 1) / 2 * window.dilation, 3)) return false;
      const int64_t pad_of_dy = (window.size - 1) * window.dilation - window.pad;
      if (!is_forward && window.dilation > 1 && (is_depthwise || pad_of_dy > 3)) return false;
    }
    return !is_depthwise || x.ndim() == 4;
  }

  Algorithm Choose() const {
    const int64_t widest_group =
        cpu::ActiveInstructionSet() == cpu::InstructionSet::baseline ? 4 : 8;
    const bool is_full_block =
        inputs == 8 && outputs == 8 && WidestBlock() > 1;  // where stock is good
    if (groups > 1 && std::max(inputs, outputs) <= widest_group && !is_full_block) {
      // Ours would not read a dy whose window is all padding, and so would miss a NaN there.
      const auto reads_all = [](Window each) {
        return each.pad <= (each.size - 1) * each.dilation;
      };
      return is_forward || (reads_all(rows) && reads_all(columns)) ? Algorithm::kNarrow
                                                                   : Algorithm::kDirect;
    }
    if (x.ndim() != 4 || rows.size != 3 || columns.size != 3 || rows.stride != 1 ||
        columns.stride != 1) {
      return Algorithm::kDirect;
    }
    // With fewer channels the transforms cost more than they save.
    if (std::min(inputs, outputs) < 8 || std::max(inputs, outputs) == 8) return Algorithm::kDirect;
    // Large tiles would round over three times as much as stock where its sums are short: with few
    // channels, with few pixels in the weights' gradient, and in its kernel for plain arrays.
    const int64_t pixels = y[0] * y[2] * y[3];
    const bool may_be_large = std::min(inputs, outputs) >= 16 && inputs % 8 == 0 &&
                              outputs % 8 == 0 && (is_forward || pixels >= 160);
    const int tile = may_be_large && CostWithTiles(4) < CostWithTiles(2) ? 4 : 2;
    if (CostWithTiles(tile) > 8 * pixels) return Algorithm::kDirect;
    return tile == 4 ? Algorithm::kLargeTiles : Algorithm::kSmallTiles;
  }

  // In multiplications for each pair of channels, of which stock takes 9 for each pixel.
  int64_t CostWithTiles(int side) const {
    const auto tiles = [&](int64_t length, int64_t dilation) {
      return length / (side * dilation) * dilation + std::min(length % (side * dilation), dilation);
    };
    const int64_t of_weights = 40 + 15 * side;  // to read and transform them
    return (side + 2) * (side + 2) * y[0] * tiles(y[2], rows.dilation) *
               tiles(y[3], columns.dilation) +
           of_weights;
  }

  const bool is_forward;
  const mxnet::TShape &x, &y;
  const int64_t inputs, groups, outputs;  // the channels are those of one group
};

// Of one or two dimensions, with its channels first.
bool IsOfImages(const nnvm::NodeAttrs& convolution);

// Fills in the rest of the arguments. False if the kernel has given up.
bool Convolve(Call& call, const ConvolutionShape& shape, Algorithm algorithm, ConvolutionArgs args);

}  // namespace mxop
