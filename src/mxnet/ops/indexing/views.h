// Operators whose output is a view of their input, made dense.
#pragma once

#include "cpu/strided/strided.h"
#include "mxnet/operands/places.h"

namespace mxop {

// The output is dense in `space`, and the input has these strides there.
struct StridedView {
  Space space;
  Strides strides;
  int64_t offset = 0;

  void Add(int64_t extent, int64_t stride) {
    space.extents[space.rank] = extent, strides[space.rank++] = stride;
  }
};

// All of x, with these axes turned round.
StridedView Reversed(const mxnet::TShape& x, const std::vector<int64_t>& axes);

// y is the view of x. Going backward, each element of dx is the sum of those of dy that came from
// it.
void CopyView(Call& call, const StridedView& view, bool is_backward);

}  // namespace mxop
