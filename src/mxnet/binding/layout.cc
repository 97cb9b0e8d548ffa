#include "mxnet/binding/layout.h"

#include <algorithm>

#include "mxnet/abi/abi.h"

namespace mxop {

Layout Layout::Of(const mxnet::NDArray& array) {
  Layout layout;
  const mkldnn::memory::desc* descriptor = abi::MkldnnDescriptor(array);
  if (!descriptor) return layout;

  layout.kind_ = Kind::kOpaque;
  const auto& data = descriptor->data;
  const mxnet::TShape& shape = array.shape();
  if (array.IsView() || data.format_kind != dnnl_blocked || data.offset0 != 0 ||
      !std::equal(shape.begin(), shape.end(), data.dims, data.dims + data.ndims) ||
      !std::equal(shape.begin(), shape.end(), data.padded_dims)) {
    return layout;
  }

  // Innermost first: the blocks, then what is left of each axis, by rising stride.
  const auto& blocking = data.format_desc.blocking;
  std::vector<Dim> dims, rest;
  for (int axis = 0; axis < shape.ndim(); ++axis) rest.push_back({axis, shape[axis]});
  int64_t stride = 1;
  for (int block = blocking.inner_nblks - 1; block >= 0; --block) {
    dims.push_back({int(blocking.inner_idxs[block]), blocking.inner_blks[block]});
    rest[dims.back().axis].extent /= dims.back().extent;
    stride *= dims.back().extent;
  }
  std::sort(rest.begin(), rest.end(), [&](const Dim& a, const Dim& b) {
    return blocking.strides[a.axis] < blocking.strides[b.axis];
  });
  for (const Dim& dim : rest) {
    if (dim.extent == 1) continue;
    if (blocking.strides[dim.axis] != stride) return layout;
    dims.push_back(dim);
    stride *= dim.extent;
  }
  layout.kind_ = Kind::kBlocked;
  layout.dims_.assign(dims.rbegin(), dims.rend());
  return layout;
}

std::optional<View> Layout::ChannelView(const mxnet::TShape& shape, int axis) const {
  if (opaque()) return std::nullopt;
  if (plain()) {
    return View{Product(shape, 0, axis), shape[axis], Product(shape, axis + 1, shape.ndim()), 1};
  }
  View view;
  bool seen = false;
  for (const Dim& dim : dims_) {
    if (dim.axis != axis) {
      (seen ? view.inner : view.outer) *= dim.extent;
    } else if (!seen) {
      view.groups = dim.extent;
      seen = true;
    } else if (&dim == &dims_.back()) {
      view.lanes = dim.extent;
    } else {
      return std::nullopt;
    }
  }
  return view;
}

}  // namespace mxop
