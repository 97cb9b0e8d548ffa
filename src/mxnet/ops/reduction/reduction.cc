#include "mxnet/ops/reduction/reduction.h"

#include "mxnet/binding/arguments.h"
#include "mxnet/operands/maps.h"
#include "mxnet/operands/sweeps.h"

namespace mxop {
namespace {

using mxnet::TShape;

std::vector<bool> Reduced(const TShape& shape, const TShape& axes) {
  std::vector<bool> reduced(shape.ndim(), axes.ndim() <= 0);
  for (int i = 0; i < axes.ndim(); ++i) reduced.at(axes[i] + (axes[i] < 0) * shape.ndim()) = true;
  return reduced;
}

ReducedShape Compact(const TShape& shape, const TShape& axes) {
  const std::vector<bool> reduced = Reduced(shape, axes);
  if (shape.Size() == 0) {
    ReducedShape empty{3, {1, 1, 1}};
    for (int axis = 0; axis < shape.ndim(); ++axis) empty.extents[reduced[axis]] *= shape[axis];
    return empty;
  }
  ReducedShape result{0, {}};
  bool last_is_reduced = false;
  for (int axis = 0; axis < shape.ndim(); ++axis) {
    if (shape[axis] == 1) continue;
    if (result.rank == 0 || reduced[axis] != last_is_reduced) result.extents[result.rank++] = 1;
    result.extents[result.rank - 1] *= shape[axis];
    last_is_reduced = reduced[axis];
  }
  if (last_is_reduced || result.rank == 0) result.extents[result.rank++] = 1;
  return result;
}

void CheckAxes(const nnvm::NodeAttrs& attrs, std::string_view name, const TShape& shape) {
  const TShape axes = AxesArgument(attrs, name);
  if (axes.ndim() == 0) return;
  for (const int64_t axis : axes) {
    if (axis < -shape.ndim() || axis >= shape.ndim()) {
      Refuse(attrs, "axis ", axis, " is out of range for data of shape ", shape);
    }
  }
  const std::vector<bool> reduced = Reduced(shape, axes);
  if (std::count(reduced.begin(), reduced.end(), true) < axes.ndim()) {
    Refuse(attrs, name, " must not name an axis twice, but is ", axes);
  }
}

}  // namespace

TShape KeptShape(const Call& call, const TShape& data) {
  const nnvm::NodeAttrs& attrs = call.attrs;
  if (attrs.op->name == "_broadcast_backward") {
    return Broadcasts(call.Result(0).shape, data) ? call.Result(0).shape : TShape(0, 0);
  }
  const std::vector<int64_t> axes = Integers(attrs, "axis");
  // An empty tuple means all axes, but none in numpy mode.
  const bool is_numpy = attrs.op->name.find("_np") != std::string::npos;
  if (axes.empty()) return is_numpy && IsGiven(attrs, "axis") ? data : TShape(data.ndim(), 1);
  const bool excludes = Flag(attrs, "exclude", false);
  TShape kept = excludes ? TShape(data.ndim(), 1) : data;
  for (int64_t axis : axes) {
    if (axis < 0) axis += data.ndim();
    if (axis < 0 || axis >= data.ndim()) return TShape(0, 0);
    kept[axis] = excludes ? data[axis] : 1;
  }
  return kept;
}

TShape AxesArgument(const nnvm::NodeAttrs& attrs, std::string_view name) {
  dmlc::optional<TShape> axes;
  if (const std::string* text = FindArgument(attrs, name)) std::istringstream(*text) >> axes;
  return axes && axes.value().ndim() > 0 ? *axes : TShape(0, -1);
}

void WordInference(Definition& definition, const char* axes) {
  definition.infer_shape = [axes, stock = definition.infer_shape](const nnvm::NodeAttrs& attrs,
                                                                  auto* in, auto* out) {
    if (!mxnet::ndim_is_known(in->front())) return false;
    CheckAxes(attrs, axes, in->front());
    mxnet::ShapeVector inferred(out->size());
    if (!stock(attrs, in, &inferred)) return false;
    for (TShape& shape : *out) AssignShape(attrs, "out", &shape, inferred.front());
    return true;
  };
  definition.infer_type = [stock = definition.infer_type](const nnvm::NodeAttrs& attrs, auto* in,
                                                          auto* out) {
    if (in->front() != -1 && !IsGiven(attrs, "out_dtype")) {
      for (int& dtype : *out) AssignDType(attrs, "out", &dtype, in->front());
    }
    return stock(attrs, in, out);
  };
}

ReductionArgs ForwardReduction(Call& call, const TShape& axes, int results) {
  const void* x = call.Read(0).data;
  ReductionArgs args{
      {DType(call.Input(0).dtype), {}, x, x, {}}, Compact(call.Input(0).shape, axes), {}};
  for (int i = 0; i < results; ++i) {
    args.statistics[i] = {call.Write(i), DType(call.Result(i).dtype)};
  }
  return args;
}

ReductionArgs BackwardReduction(Call& call, const TShape& axes, int results, int x) {
  ReductionArgs args{{}, Compact(call.Input(x).shape, axes), {}};
  for (int i = 0; i < results; ++i) {
    const Call::Array result = call.Input(x + 1 + i);
    Call::Array given = call.Input(i);
    if (given.shape.Size() != result.shape.Size()) {
      Refuse(call.attrs, "the head gradient must have shape ", result.shape, ", but has shape ",
             given.shape);
    }
    AssignDType(call.attrs, "the head gradient", &given.dtype, result.dtype);
    args.statistics[i] = {{call.Read(i).data, Request::kNull}, DType(given.dtype)};
  }
  args.operands = PlainOperands(call, {}, x, x);
  return args;
}

}  // namespace mxop
