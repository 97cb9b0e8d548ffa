#include "mxnet/binding/arrays.h"

#include <cstring>

#include "core/overlap.h"
#include "mxnet/abi/abi.h"

namespace mxop {

using mxnet::NDArray;
using mxnet::OpReqType;

namespace {

int64_t BytesOf(const NDArray& array) { return array.shape().Size() * SizeOf(DTypeOf(array)); }

bool Overlap(const NDArray& a, const NDArray& b) {
  return mxop::Overlap(DataOf(a), BytesOf(a), DataOf(b), BytesOf(b));
}

}  // namespace

Request RequestOf(OpReqType request) {
  if (request == mxnet::kNullOp) return Request::kNull;
  return request == mxnet::kAddTo ? Request::kAdd : Request::kWrite;
}

void* DataOf(const NDArray& array) {
  return static_cast<char*>(array.storage_handle().dptr) + array.byte_offset();
}

Output OutputOf(const NDArray& array, OpReqType request) {
  if (request == mxnet::kNullOp) return {};
  if (array.IsMKLDNNData()) abi::MakePlainInPlace(array);
  return {DataOf(array), RequestOf(request)};
}

View AxisView(const mxnet::TShape& shape, int axis) {
  return *Layout::Plain().ChannelView(shape, axis);
}

Arrangement Arrangement::ByAxis(int axis, const NDArray& x, const NDArray& dy, const NDArray& out,
                                OpReqType request) {
  const Layout of_x = Layout::Of(x);
  const bool usable = of_x.ChannelView(x.shape(), axis) && !Layout::Of(dy).opaque();
  Arrangement result(usable ? of_x : Layout::Plain(), true, x, dy, out, request);
  result.operands_.view = *result.layout_.ChannelView(x.shape(), axis);
  return result;
}

Arrangement Arrangement::Plain(const View& view, const NDArray& x, const NDArray& dy,
                               const NDArray& out, OpReqType request) {
  Arrangement result(Layout::Plain(), true, x, dy, out, request);
  result.operands_.view = view;
  return result;
}

Arrangement Arrangement::Apart(const NDArray& x, const NDArray& out, OpReqType request) {
  return Arrangement(Layout::Plain(), false, x, x, out, request);
}

Arrangement::Arrangement(Layout wanted, bool in_place, const NDArray& x, const NDArray& dy,
                         const NDArray& out, OpReqType request)
    : layout_(std::move(wanted)), in_place_(in_place), out_is_free_(false), operands_() {
  if (request != mxnet::kNullOp) {
    out.CheckAndAlloc();
    const bool holds_data = request == mxnet::kAddTo || out.IsView() || out.var() == x.var() ||
                            out.var() == dy.var() || Overlap(out, x) || Overlap(out, dy);
    if (!holds_data) {
      GiveLayout(out, x);
    } else if (!Layout::Of(out).Matches(layout_)) {
      layout_ = Layout::Plain();
      abi::MakePlainInPlace(out);
    }
    out_is_free_ = in_place && !holds_data;
    operands_.out = {DataOf(out), RequestOf(request)};
  }
  operands_.dtype = DTypeOf(x);
  operands_.x = Place(x, x, out);
  operands_.dy = &dy == &x ? operands_.x : Place(dy, x, out);
}

// A blocked layout always comes from x.
void Arrangement::GiveLayout(NDArray array, const NDArray& x) const {
  if (layout_.plain()) return array.InvalidateMKLDNNData();
  array.CheckAndAlloc();
  array.CreateMKLDNNData(*abi::MkldnnDescriptor(x));
  abi::FlushMkldnn();
}

const void* Arrangement::Place(const NDArray& input, const NDArray& x, const NDArray& out) {
  const Layout layout = Layout::Of(input);
  if (layout.opaque()) return DataOf(copies_.emplace_back(input.Reorder2Default()));

  const bool matches = layout.Matches(layout_);
  if (matches) {
    const bool harmless = !operands_.out.wanted() || !Overlap(input, out) ||
                          (in_place_ && DataOf(input) == DataOf(out));
    if (harmless) return DataOf(input);
  }

  NDArray target = out;
  if (!std::exchange(out_is_free_, false)) {
    target = copies_.emplace_back(input.shape(), input.ctx(), false, input.dtype());
    GiveLayout(target, x);
  }
  if (matches) return std::memcpy(DataOf(target), DataOf(input), BytesOf(input));
  target.CopyFrom(*input.GetMKLDNNData());
  abi::FlushMkldnn();
  return DataOf(target);
}

}  // namespace mxop
