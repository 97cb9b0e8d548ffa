// The shape of a convolution, and how to run one of our kernels on it.
#pragma once

#include "kernels/convolution/convolution.h"
#include "mxnet/operands/images.h"

namespace mxop {

// kDirect, kDots and kPlanar have no backward pass. convolution_choice.h picks one.
enum class Algorithm { kStock, kDirect, kDots, kNarrow, kSmallTiles, kLargeTiles, kPlanar };

struct Windows {
  explicit Windows(Window both) : rows(both), columns(both) {}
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

  // A dense layer in all but name, as in squeeze-and-excitation.
  bool IsDense() const {
    return groups == 1 && rows.size * columns.size == 1 && !rows.pad && !columns.pad &&
           rows.stride * columns.stride == 1 && int64_t(x.Size()) == x[0] * x[1];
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

  const bool is_forward;
  const mxnet::TShape &x, &y;
  const int64_t inputs, groups, outputs;  // the channels are those of one group
};

bool HasChannelsFirst(const nnvm::NodeAttrs& convolution);

// Fills in the rest of the arguments. False if the kernel has given up.
[[nodiscard]] bool Convolve(Call& call, const Windows& windows, int64_t groups, Algorithm algorithm,
                            ConvolutionArgs args);

}  // namespace mxop
