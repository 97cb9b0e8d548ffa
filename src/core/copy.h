// A copy that may reorder axes, or change between float dtypes.
#pragma once

#include "core/view.h"

namespace mxop {

// An array of fewer than 2^32 elements has no more axes that are longer than 1.
inline constexpr int kMostAxes = 32;

// The output is dense, and does not overlap the input.
struct CopyArgs {
  const void* in;
  DType in_dtype;
  Output out;
  DType out_dtype;
  int rank;                    // at least 1
  int64_t extents[kMostAxes];  // of the output
  int64_t strides[kMostAxes];  // of those axes in the input; the last is 1

  int64_t size() const {
    int64_t product = 1;
    for (int axis = 0; axis < rank; ++axis) product *= extents[axis];
    return product;
  }

  int64_t SourceOf(int64_t index) const {
    int64_t source = 0;
    for (int axis = rank - 1; axis > 0; index /= extents[axis--]) {
      source += index % extents[axis] * strides[axis];
    }
    return source + index * strides[0];
  }
};

}  // namespace mxop
