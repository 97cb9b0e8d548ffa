#include "mxnet/ops/indexing/views.h"

#include <numeric>

#include "cpu/simd.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/maps.h"

namespace mxop {
namespace {

using mxnet::TShape;
using nnvm::NodeAttrs;

// Each gives the view for these shapes of x and y. Stock's inference has checked the arguments.
using ViewMaker = StridedView (*)(const NodeAttrs&, const TShape& x, const TShape& y);

int64_t StrideOf(const TShape& shape, int axis) { return Product(shape, axis + 1, shape.ndim()); }

// The corner of x that has the shape of y.
StridedView Corner(const NodeAttrs&, const TShape& x, const TShape& y) {
  StridedView view;
  for (int axis = 0; axis < std::min(x.ndim(), y.ndim()); ++axis)
    view.Add(y[axis], StrideOf(x, axis));
  return view;
}

StridedView Slice(const NodeAttrs& attrs, const TShape& x, const TShape& y) {
  StridedView view = Corner(attrs, x, y);
  const std::vector<int64_t> begins = Integers(attrs, "begin"), steps = Integers(attrs, "step");
  for (int axis = 0; axis < std::min<int>(begins.size(), view.space.rank); ++axis) {
    const int64_t step = axis < int(steps.size()) && steps[axis] != kNone ? steps[axis] : 1;
    int64_t begin = begins[axis] == kNone ? (step < 0 ? -1 : 0) : begins[axis];
    if (begin < 0) begin += x[axis];
    view.offset += (step > 0 ? std::max<int64_t>(begin, 0) : std::min(begin, x[axis] - 1)) *
                   view.strides[axis];
    view.strides[axis] *= step;
  }
  return view;
}

StridedView SliceAxis(const NodeAttrs& attrs, const TShape& x, const TShape& y) {
  StridedView view = Corner(attrs, x, y);
  const int axis = Axis(attrs, x, 0);
  const int64_t begin = Integers(attrs, "begin").at(0);
  view.offset = (begin < 0 ? begin + x[axis] : begin) * StrideOf(x, axis);
  return view;
}

StridedView Permuted(const TShape& x, const std::vector<int64_t>& axes) {
  StridedView view;
  for (int64_t axis : axes) {
    if (axis < 0) axis += x.ndim();
    view.Add(x[axis], StrideOf(x, axis));
  }
  return view;
}

std::vector<int64_t> AxesOf(const TShape& shape) {
  std::vector<int64_t> axes(shape.ndim());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

StridedView Transposed(const NodeAttrs& attrs, const TShape& x, const TShape&) {
  const std::vector<int64_t> given = Integers(attrs, "axes"), all = AxesOf(x);
  return Permuted(x, given.empty() ? std::vector(all.rbegin(), all.rend()) : given);
}

StridedView Swapped(const NodeAttrs& attrs, const TShape& x, const TShape&) {
  std::vector<int64_t> axes = AxesOf(x);
  std::swap(axes[Axis(attrs, x, 0, "dim1")], axes[Axis(attrs, x, 0, "dim2")]);
  return Permuted(x, axes);
}

StridedView Moved(const NodeAttrs& attrs, const TShape& x, const TShape&) {
  const std::vector<int64_t> from = Axes(attrs, x, "source"), to = Axes(attrs, x, "destination");
  std::vector<int64_t> axes(x.ndim(), kNone);
  for (size_t k = 0; k < from.size(); ++k) axes.at(to.at(k)) = from[k];
  for (const int64_t axis : AxesOf(x)) {
    if (!std::count(axes.begin(), axes.end(), axis))
      *std::min_element(axes.begin(), axes.end()) = axis;
  }
  return Permuted(x, axes);
}

StridedView Repeated(const NodeAttrs& attrs, const TShape& x, const TShape& y) {
  const int64_t inner = IsGiven(attrs, "axis") ? StrideOf(x, Axis(attrs, x, 0)) : 1;
  StridedView view;
  view.Add(x.Size() / inner, inner), view.Add(y.Size() / x.Size(), 0), view.Add(inner, 1);
  return view;
}

// Each axis of y is that of x some times over. x may lack the first ones.
StridedView Tiled(const NodeAttrs&, const TShape& x, const TShape& y) {
  StridedView view;
  for (int axis = 0; axis < y.ndim(); ++axis) {
    const int own = axis - y.ndim() + x.ndim();
    const int64_t length = own < 0 ? 1 : x[own];
    view.Add(y[axis] / length, 0), view.Add(length, own < 0 ? 0 : StrideOf(x, own));
  }
  return view;
}

// In numpy mode, None stands for all axes.
StridedView Flipped(const NodeAttrs& attrs, const TShape& x, const TShape&) {
  std::vector<int64_t> axes = IsGiven(attrs, "axis") ? Integers(attrs, "axis") : AxesOf(x);
  for (int64_t& axis : axes) {
    if (axis < -x.ndim() || axis >= x.ndim())
      Refuse(attrs, "axis ", axis, " is out of range for data of shape ", x);
    if (axis < 0) axis += x.ndim();
  }
  return Reversed(x, axes);
}

// The channels of x are (row in the block, column in the block, channel of y).
StridedView DepthToSpace(const NodeAttrs&, const TShape& x, const TShape& y) {
  const int64_t block = y[2] / x[2];
  return Permuted(TShape({x[0], block, block, y[1], x[2], x[3]}), {0, 3, 4, 1, 5, 2});
}

StridedView SpaceToDepth(const NodeAttrs&, const TShape& x, const TShape& y) {
  const int64_t block = x[2] / y[2];
  return Permuted(TShape({x[0], x[1], y[2], block, y[3], block}), {0, 3, 5, 1, 2, 4});
}

StridedView Cropped(const NodeAttrs& attrs, const TShape& x, const TShape& y) {
  StridedView view = Corner(attrs, x, y);
  const int64_t left = Number(attrs, "x", 0), top = Number(attrs, "y", 0);
  if (left < 0 || top < 0)
    Refuse(attrs, "x and y must not be negative, but are ", left, " and ", top);
  view.offset = top * StrideOf(x, x.ndim() - 3) + left * StrideOf(x, x.ndim() - 2);
  return view;
}

StridedView Reshaped(const NodeAttrs&, const TShape& x, const TShape&) {
  StridedView view;
  view.Add(x.Size(), 1);
  return view;
}

bool IsComputed(int dtype) { return dtype == mshadow::kFloat32 || dtype == mshadow::kFloat16; }

bool Repeats(const StridedView& view) {
  for (int axis = 0; axis < view.space.rank; ++axis) {
    if (view.space.extents[axis] > 1 && view.strides[axis] == 0) return true;
  }
  return false;
}

const StridedView& ViewFor(const Call& call, ViewMaker make, bool is_backward) {
  return call.PlanFrom<StridedView>([&] {
    const TShape &in = call.Input(0).shape, &out = call.Result(0).shape;
    return is_backward ? make(call.attrs, out, in) : make(call.attrs, in, out);
  });
}

bool Supports(const Call& call, ViewMaker make, bool is_backward) {
  const Call::Array x = is_backward ? call.Result(0) : call.Input(0),
                    y = is_backward ? call.Input(0) : call.Result(0);
  if (!IsMappable(call, x.shape) || !IsMappable(call, y.shape) || x.shape.ndim() == 0 ||
      x.dtype != y.dtype)
    return false;
  if (!IsFloat(DType(x.dtype)) && !IsInteger(DType(x.dtype)))
    return call.Decline("its data is not numbers");
  if (make == Reshaped && call.IsBlocked(0)) return call.Decline("its data is blocked");
  // A head gradient may be any array.
  const StridedView& view = ViewFor(call, make, is_backward);
  int64_t least = view.offset, most = view.offset;
  for (int axis = 0; axis < view.space.rank; ++axis) {
    (view.strides[axis] < 0 ? least : most) += (view.space.extents[axis] - 1) * view.strides[axis];
  }
  const bool adds = call.requests[0] == mxnet::kAddTo && x.dtype != mshadow::kFloat64;
  const bool computes = adds || (is_backward && Repeats(view));
  return least >= 0 && most < int64_t(x.shape.Size()) &&
         view.space.size() == int64_t(y.shape.Size()) && (!computes || IsComputed(x.dtype));
}

void Run(Call& call, ViewMaker make, bool is_backward) {
  // Only the shape of slice_like's second input counts, so its gradient is zero.
  if (call.requests.size() > 1) Zeroed(call, 1);
  const bool is_in_place = make == Reshaped && call.requests[0] == mxnet::kWriteInplace;
  if (is_in_place && call.AddressOf(0) == call.MemoryOfResult(0).address) return;
  CopyView(call, ViewFor(call, make, is_backward), is_backward);
}

void Define(ViewMaker make, bool is_backward, Definition& definition) {
  definition.forward = [=](Call& call) { Run(call, make, is_backward); };
  definition.supports = [=](const Call& call, int) { return Supports(call, make, is_backward); };
  definition.on_gpus = false;
}

// Stock's reorder a blocked input that they do not read. In a graph its memory may by then hold an
// array of another shape, and the reordering fails.
void DefineZerosLike(Definition& definition) {
  definition.forward = [](Call& call) { Zeroed(call, 0); };
  definition.supports = [](const Call& call, int) {
    const DType dtype = DType(call.Result(0).dtype);
    return IsFloat(dtype) || IsInteger(dtype);
  };
  definition.on_gpus = false;
}

void DefineOnesLike(Definition& definition) {
  definition.forward = [](Call& call) { Fill(call, call.Write(0), 1); };
  definition.supports = [](const Call& call, int) {
    return call.IsAllFloat32() && call.Result(0).shape.Size() > 0 &&
           RequestOf(call.requests[0]) == Request::kWrite;
  };
  definition.on_gpus = false;
}

const Registrar kZerosLike({.name = "zeros_like", .define = DefineZerosLike, .feature = "copies"});
const Registrar kOnesLike({.name = "ones_like", .define = DefineOnesLike, .feature = "copies"});

const Registrar kFlatten({.name = "Flatten",
                          .origin = Origin::kDescribed,
                          .traits = {.layouts = Layouts::kGivesPlain, .layouts_need = "repairs"}});
const Registrar kCopy({.name = "_copy",
                       .origin = Origin::kDescribed,
                       .traits = {.only_copies = true}});

// The shape of a slice, as Python finds it.
TShape SlicedShape(const NodeAttrs& attrs, TShape shape) {
  const std::vector<int64_t> begins = Integers(attrs, "begin"), ends = Integers(attrs, "end"),
                             steps = Integers(attrs, "step");
  if (int(begins.size()) > shape.ndim() || ends.size() != begins.size())
    Refuse(attrs, "begin and end must have one number each for axes of the shape ", shape);
  for (size_t axis = 0; axis < begins.size(); ++axis) {
    const int64_t step = axis < steps.size() && steps[axis] != kNone ? steps[axis] : 1;
    if (step == 0) Refuse(attrs, "step must not be zero");
    const int64_t least = -(step < 0), most = shape[axis] + least;
    const auto bound = [&](int64_t given, int64_t fallback) {
      return given == kNone ? fallback : std::clamp(given + (given < 0) * shape[axis], least, most);
    };
    const int64_t span = step > 0 ? bound(ends[axis], most) - bound(begins[axis], least)
                                  : bound(begins[axis], most) - bound(ends[axis], least);
    shape[axis] = span > 0 ? (span - 1) / std::abs(step) + 1 : 0;
  }
  return shape;
}

// The output is the first input, but for a slice that gets the second input or a scalar.
void AssignSlice(Call& call) {
  if (!call.Wants(0)) return;
  const TShape& shape = call.Result(0).shape;
  const StridedView& view = call.PlanFrom<StridedView>(
      [&] { return Slice(call.attrs, shape, SlicedShape(call.attrs, shape)); });
  if (call.input_count > 1 && int64_t(call.Input(1).shape.Size()) != view.space.size())
    call.GiveUp("its slice is empty");
  const Tensor out = call.Write(0);
  VisitNumber(out.dtype, [&](auto scalar) {
    scalar = cpu::Convert<decltype(scalar)>(AnyNumber(call.attrs, "scalar", 0));
    StridedArray from{{&scalar}, out.dtype, {}};
    if (call.input_count > 1)
      from = {call.Read(1, {}, Aliasing::kApart), out.dtype, view.space.DenseStrides()};
    if (call.AddressOf(0) != out.data) CopyView(call, Reshaped(call.attrs, shape, shape), false);
    if (view.space.size() == 0) return;
    void* const first = static_cast<decltype(scalar)*>(out.data) + view.offset;
    call.Run<StridedCopy>({view.space, from, {{first, Request::kWrite}, out.dtype, view.strides}});
  });
}

void DefineAssignSlice(Definition& definition) {
  definition.forward = AssignSlice;
  definition.supports = [](const Call& call, int) {
    const auto [shape, dtype] = call.Result(0);
    if (!IsFloat(DType(dtype)) && !IsInteger(DType(dtype)))
      return call.Decline("its data is not numbers");
    return IsMappable(call, shape) && shape.ndim() > 0 && call.requests[0] != mxnet::kAddTo;
  };
  definition.on_gpus = false;
}

const Registrar kAssign({.name = "_slice_assign",
                         .define = DefineAssignSlice,
                         .feature = "copies"});
const Registrar kAssignScalar({.name = "_slice_assign_scalar",
                               .define = DefineAssignSlice,
                               .feature = "copies"});

// Its gradient is the same swap.
void DefineSwapAxis(Definition& definition) {
  MakeStateless(definition, "SwapAxis");
  Define(Swapped, false, definition);
  definition.backward = definition.forward;
}

[[maybe_unused]] const bool kListed = [] {
  const auto add = [](ViewMaker make, std::initializer_list<const char*> names,
                      const char* backward = nullptr) {
    const auto add_one = [=](const char* name, bool is_backward) {
      Registrar({.name = name,
                 .define = [=](Definition& each) { Define(make, is_backward, each); },
                 .feature = "copies"});
    };
    for (const char* name : names) add_one(name, false);
    if (backward) add_one(backward, true);
  };
  add(Slice, {"slice"}, "_backward_slice");
  add(SliceAxis, {"slice_axis"}, "_backward_slice_axis");
  add(Corner, {"slice_like"}, "_backward_slice_like");
  add(Transposed, {"transpose", "_np_transpose"});
  add(Moved, {"_np_moveaxis"});
  add(Flipped, {"reverse", "_backward_reverse", "_npi_flip", "_backward_npi_flip"});
  add(DepthToSpace, {"depth_to_space"});
  add(SpaceToDepth, {"space_to_depth"});
  add(Cropped, {"_image_crop"}, "_backward_image_crop");
  add(Repeated, {"repeat"}, "_backward_repeat");
  add(Tiled, {"tile"}, "_backward_tile");
  add(Tiled, {"broadcast_to", "broadcast_axis", "broadcast_like"});
  add(Tiled, {"_npi_broadcast_to"}, "_backward_np_broadcast_to");
  add(Reshaped, {"Reshape", "expand_dims", "_backward_reshape"});
  Registrar({.name = "SwapAxis",
             .backward = "_backward_SwapAxis",
             .define = DefineSwapAxis,
             .feature = "copies"});
  return true;
}();

}  // namespace

StridedView Reversed(const TShape& x, const std::vector<int64_t>& axes) {
  StridedView view = Permuted(x, AxesOf(x));
  for (const int64_t axis : axes) {
    view.offset += (x[axis] - 1) * view.strides[axis];
    view.strides[axis] *= -1;
  }
  return view;
}

void CopyView(Call& call, const StridedView& view, bool is_backward) {
  if (!call.Wants(0)) return;
  const Tensor out = call.Write(0), in = call.Read(0, {}, Aliasing::kApart);
  if (is_backward && !Repeats(view) && view.space.size() < out.shape.size()) Zeroed(call, 0);
  const auto array_of = [&](const Tensor& tensor, bool is_x) -> StridedArray {
    char* const data = static_cast<char*>(tensor.data) + is_x * view.offset * SizeOf(tensor.dtype);
    return {{data, tensor.request}, tensor.dtype, is_x ? view.strides : view.space.DenseStrides()};
  };
  const StridedArray from = array_of(in, !is_backward), to = array_of(out, is_backward);
  if (!(is_backward && Repeats(view)) && !(to.adds() && IsComputed(int(to.dtype))))
    return call.Run<StridedCopy>({view.space, from, to});
  Program program;
  StridedMap::Args args(program);
  args.space = view.space, args.input_count = args.result_count = 1;
  args.inputs[0] = from, args.results[0] = {to, program.Input(0)};
  call.Run<StridedMap>(args);
}

}  // namespace mxop
