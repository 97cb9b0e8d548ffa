#include "mxnet/binding/arrays.h"

#include <algorithm>

#include "mxnet/abi/abi.h"
#include "mxnet/abi/memory_pool.h"

namespace mxop {

using mxnet::NDArray;
using mxnet::OpReqType;

Request RequestOf(OpReqType request) {
  if (request == mxnet::kNullOp) return Request::kNull;
  return request == mxnet::kAddTo ? Request::kAdd : Request::kWrite;
}

void* DataOf(const NDArray& array) {
  return static_cast<char*>(array.storage_handle().dptr) + array.byte_offset();
}

int64_t BytesOf(const NDArray& array) {
  return array.shape().Size() * mshadow::mshadow_sizeof(array.dtype());
}

std::optional<Layout> LayoutOf(const NDArray& array) {
  const mkldnn::memory::desc* descriptor = abi::MkldnnDescriptor(array);
  if (!descriptor) return Layout();
  const auto& data = descriptor->data;
  const mxnet::TShape& shape = array.shape();
  if (array.IsView() || data.format_kind != dnnl_blocked || data.offset0 != 0 ||
      !std::equal(shape.begin(), shape.end(), data.dims, data.dims + data.ndims) ||
      !std::equal(shape.begin(), shape.end(), data.padded_dims)) {
    return std::nullopt;
  }
  const auto& blocking = data.format_desc.blocking;
  if (data.ndims > Layout::kMostAxes || blocking.inner_nblks > Layout::kMostBlocks)
    return std::nullopt;
  Layout layout;
  for (int axis = 0; axis < data.ndims; ++axis) layout.strides.push_back(blocking.strides[axis]);
  for (int i = 0; i < blocking.inner_nblks; ++i) {
    layout.blocks.push_back({int(blocking.inner_idxs[i]), blocking.inner_blks[i]});
  }
  return layout.Dims(ShapeOf(shape)) ? std::optional(layout) : std::nullopt;
}

RecycledArrays::~RecycledArrays() {
  if (std::uncaught_exceptions()) Clear();
}

void RecycledArrays::Allocate(const NDArray& array) {
  if (abi::AddressOf(array) || array.byte_offset() || BytesOf(array) == 0) return;
  const Overwriting overwriting(BytesOf(array));
  blocks_.emplace_back(DataOf(array), BytesOf(array));
}

void RecycledArrays::Clear() {
  for (const auto& [address, bytes] : blocks_) std::memset(address, 0, bytes);
}

// libmxnet exports none of MKLDNN's functions, so the descriptor is filled in by hand.
void SetLayout(NDArray array, const Layout& layout) {
  array.CheckAndAlloc();
  if (layout.plain()) return array.InvalidateMKLDNNData();
  dnnl_memory_desc_t data{};
  data.ndims = array.shape().ndim();
  std::copy_n(array.shape().begin(), data.ndims, data.dims);
  std::copy_n(array.shape().begin(), data.ndims, data.padded_dims);
  data.data_type = DTypeOf(array) == DType::kBfloat16 ? dnnl_bf16 : dnnl_f32;
  data.format_kind = dnnl_blocked;
  auto& blocking = data.format_desc.blocking;
  std::copy(layout.strides.begin(), layout.strides.end(), blocking.strides);
  for (const Layout::Dim& block : layout.blocks) {
    blocking.inner_idxs[blocking.inner_nblks] = block.axis;
    blocking.inner_blks[blocking.inner_nblks++] = block.extent;
  }
  array.CreateMKLDNNData(data);
  abi::FlushMkldnn();
}

NDArray AsPlain(const NDArray& array) {
  return array.IsMKLDNNData() ? array.Reorder2Default() : array;
}

Output PlainOutput(const NDArray& array, OpReqType request) {
  if (request == mxnet::kNullOp) return {};
  if (array.IsMKLDNNData()) abi::MakePlainInPlace(array);
  return {DataOf(array), RequestOf(request)};
}

}  // namespace mxop
