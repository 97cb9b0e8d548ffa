#include "core/tensor.h"

#include <algorithm>

namespace mxop {

std::optional<Layout::Order> Layout::Dims(Shape shape) const {
  // Innermost first: the blocks, then what is left of each axis, by rising stride.
  Order dims, rest;
  for (size_t k = blocks.size(); k--;) dims.push_back(blocks[k]);
  for (int axis = 0; axis < shape.rank; ++axis) rest.push_back({axis, shape[axis]});
  int64_t stride = 1;
  for (const Dim& block : blocks) {
    rest[block.axis].extent /= block.extent;
    stride *= block.extent;
  }
  std::sort(rest.begin(), rest.end(),
            [&](const Dim& a, const Dim& b) { return strides[a.axis] < strides[b.axis]; });
  for (const Dim& dim : rest) {
    if (dim.extent == 1) continue;
    if (strides[dim.axis] != stride) return std::nullopt;
    dims.push_back(dim);
    stride *= dim.extent;
  }
  std::reverse(dims.begin(), dims.end());
  return dims;
}

bool Layout::IsAsIfPlain(Shape shape) const {
  if (plain()) return true;
  const Order dims = Dims(shape).value();
  return std::is_sorted(dims.begin(), dims.end(), [](Dim a, Dim b) { return a.axis < b.axis; });
}

std::optional<View> Layout::ChannelView(Shape shape, int axis) const {
  if (plain()) {
    return View{shape.Product(0, axis), shape[axis], shape.Product(axis + 1, shape.rank), 1};
  }
  const Order dims = Dims(shape).value();
  View view;
  bool seen = false;
  for (const Dim& dim : dims) {
    if (dim.axis != axis) {
      (seen ? view.inner : view.outer) *= dim.extent;
    } else if (!seen) {
      view.planes = dim.extent;
      seen = true;
    } else if (&dim == dims.end() - 1) {
      view.lanes = dim.extent;
    } else {
      return std::nullopt;
    }
  }
  return view;
}

}  // namespace mxop
