// An array as a kernel gets it: with a dtype, a shape and a layout of its own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/short_list.h"
#include "core/view.h"

namespace mxop {

// Of any of MXNet's, as numpy spells it.
inline std::string DTypeName(int dtype) {
  static const char* const kNames[] = {"float32", "float64", "float16", "uint8", "int32",
                                       "int8",    "int64",   "bool",    "int16", "uint16",
                                       "uint32",  "uint64",  "bfloat16"};
  return dtype >= 0 && dtype < int(std::size(kNames)) ? kNames[dtype] : std::to_string(dtype);
}

// The extents belong to the array.
struct Shape {
  const int64_t* extents;
  int rank;

  int64_t operator[](int axis) const { return extents[axis]; }
  int64_t size() const { return Product(0, rank); }

  // Of the axes from `begin` up to `end`.
  int64_t Product(int begin, int end) const {
    int64_t product = 1;
    for (int axis = begin; axis < end; ++axis) product *= extents[axis];
    return product;
  }
};

// The order in which an array's elements lie in memory. The default is plain, or row-major. Any
// other is called blocked, and is described as MKLDNN does. For (N, C, H, W):
//
//   layout    strides                 blocks
//   NHWC      (HWC, 1, WC, C)
//   nChw8c    (CHW, 8HW, 8W, 8)       {axis 1, extent 8}
struct Layout {
  struct Dim {
    int axis;
    int64_t extent;

    bool operator==(const Dim& other) const { return axis == other.axis && extent == other.extent; }
  };

  static constexpr int kMostAxes = 6, kMostBlocks = 4;
  using Order = ShortList<Dim, kMostAxes + kMostBlocks>;

  // Of each axis; for one that is cut into blocks, of a block.
  ShortList<int64_t, kMostAxes> strides = {};
  ShortList<Dim, kMostBlocks> blocks = {};  // the innermost dimensions, outermost first

  bool plain() const { return strides.empty(); }
  bool operator==(const Layout& other) const {
    return strides == other.strides && blocks == other.blocks;
  }
  bool operator!=(const Layout& other) const { return !(*this == other); }

  // A blocked layout's dimensions as they lie in memory, outermost first, without those of
  // extent 1. An axis that is cut into blocks has several. None if there are gaps between the
  // elements.
  std::optional<Order> Dims(Shape shape) const;

  // As are blocks of channels where an image has one pixel.
  bool IsAsIfPlain(Shape shape) const;

  // The view whose channels are the indices of `axis`, if this layout has one.
  std::optional<View> ChannelView(Shape shape, int axis) const;
};

// An input's request is kNull, and so is that of an output which nobody wants.
struct Tensor : Output {
  DType dtype;
  Shape shape;
  Layout layout;
};

}  // namespace mxop
