// Operators whose output is a view of their input, made dense.
#pragma once

#include "cpu/strided/strided.h"
#include "mxnet/binding/call.h"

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

// Writes zeros if that is the output's request, and returns it as one to add to.
Output Zeroed(Call& call, int output);

// y is the view of x. Going backward, each element of dx is the sum of those of dy that came from
// it.
void CopyView(Call& call, const StridedView& view, bool is_backward);

}  // namespace mxop
