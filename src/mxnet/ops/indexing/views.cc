#include "mxnet/ops/indexing/views.h"

#include <numeric>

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
  const bool computes = call.requests[0] == mxnet::kAddTo || (is_backward && Repeats(view));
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

// `element` is one of the output's dtype.
void Fill(Call& call, const Tensor& out, const void* element) {
  call.Run<StridedCopy>({{1, {out.shape.size()}},
                         {{const_cast<void*>(element)}, out.dtype, {0}},
                         {out, out.dtype, {1}}});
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
  static constexpr float kOne = 1;
  definition.forward = [](Call& call) { Fill(call, call.Write(0), &kOne); };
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
                          .traits = {.layouts = Layouts::kGivesPlain}});
const Registrar kCopy({.name = "_copy",
                       .origin = Origin::kDescribed,
                       .traits = {.only_copies = true}});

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

Output Zeroed(Call& call, int output) {
  const Tensor out = call.Write(output);
  if (out.request != Request::kWrite || out.shape.size() == 0) return out;
  static const uint64_t zero = 0;
  Fill(call, out, &zero);
  return {out.data, Request::kAdd};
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
  if (!to.adds() && !(is_backward && Repeats(view)))
    return call.Run<StridedCopy>({view.space, from, to});
  Program program;
  StridedMap::Args args(program);
  args.space = view.space, args.input_count = args.result_count = 1;
  args.inputs[0] = from, args.results[0] = {to, program.Input(0)};
  call.Run<StridedMap>(args);
}

}  // namespace mxop
