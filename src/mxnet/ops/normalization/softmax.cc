#include <cmath>

#include "kernels/normalization/softmax.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/sweeps.h"

namespace mxop {
namespace {

using mxnet::TShape;
using nnvm::NodeAttrs;

// The backward node's inputs are (dy, y), with `dtype` (dy, x, y), and with `use_length`
// (dy, x, length, y). This gives the index of the lengths in either pass, or 0.
int LengthInput(const Call& call, bool backward) {
  if (backward) return call.input_count == 4 ? 2 : 0;
  return call.input_count == 2 ? 1 : 0;
}

double Temperature(const NodeAttrs& attrs) {
  return IsGiven(attrs, "temperature") ? Number(attrs, "temperature", 1) : 1;
}

// Stock's rule takes the wrong axis out of the shape of `length` if it is negative but not -1.
bool InferShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  TShape& shape = in->front();
  if (mxnet::ndim_is_known(shape)) AssignShape(attrs, "out", &out->front(), shape);
  shape = out->front();
  if (!mxnet::ndim_is_known(shape)) return false;
  if (shape.ndim() == 0 && in->size() == 1) return true;
  const int axis = Axis(attrs, shape, -1);
  if (in->size() == 2) {
    TShape rows(std::max(shape.ndim() - 1, 1), 1);
    for (int i = 0; i < shape.ndim() - 1; ++i) rows[i] = shape[i + (i >= axis)];
    AssignShape(attrs, "length", &in->at(1), rows);
  }
  return mxnet::shape_is_known(shape);
}

DType LengthType(const NodeAttrs& attrs, int dtype) {
  if (DType(dtype) != DType::kInt32 && DType(dtype) != DType::kInt64) {
    Refuse(attrs, "length must have dtype int32 or int64, but has dtype ", DTypeName(dtype));
  }
  return DType(dtype);
}

void CheckTypes(const NodeAttrs& attrs, const std::vector<int>& in, int out) {
  if (in[0] != -1 && !IsFloat(DType(in[0]))) {
    Refuse(attrs, "data must have a floating-point dtype, but has dtype ", DTypeName(in[0]));
  }
  if (in[0] != -1 && !IsGiven(attrs, "dtype")) AssignDType(attrs, "out", &out, in[0]);
  if (in.size() == 1 && Flag(attrs, "use_length", false)) {
    Refuse(attrs, "use_length must not be set, as only softmax takes lengths");
  }
  // A graph's nodes have names. Stock binds those with any lengths, which by default are float32.
  if (in.size() == 2 && in[1] != -1 && attrs.name.empty()) LengthType(attrs, in[1]);
}

bool Supports(const Call& call, int data) {
  const Call::Array x = call.Input(data);
  if (x.shape.ndim() == 0) return call.Decline("its data is a scalar");
  // At zero nothing is right, and just above it float64 cannot hold the reciprocal.
  if (std::abs(Temperature(call.attrs)) < 1e-307) return call.Decline("its temperature is zero");
  // Stock's GPU kernels sum float16 as it is, and take float64's exponentials in float32.
  return call.is_preferred(DType(x.dtype) != DType::kFloat32);
}

Lengths LengthsOf(Call& call, int input) {
  if (!input) return {};
  return {call.Read(input).data, LengthType(call.attrs, call.Input(input).dtype)};
}

SoftmaxArgs ArgsOf(Call& call, int x, bool is_log, Lengths lengths) {
  const TShape& shape = call.Input(x).shape;
  const int axis = Axis(call.attrs, shape, Text(call.attrs, "mode") == "channel" ? 1 : -1);
  const View view{1, Product(shape, 0, axis), shape[axis], Product(shape, axis + 1, shape.ndim())};
  const DType dtype = DType(call.Input(x).dtype), out_dtype = DType(call.Result(0).dtype);
  // An output of another dtype is no place to reorder an input into.
  const Operands arrays = dtype == out_dtype ? PlainOperands(call, view, x, 0)
                                             : Operands{dtype, view, call.Read(x).data,
                                                        call.Read(0).data, call.Write(0)};
  return {{arrays, out_dtype, lengths}, Temperature(call.attrs), is_log, {}};
}

template <bool kIsLog>
void Forward(Call& call) {
  if (!call.Wants(0) || call.Input(0).shape.Size() == 0) return;
  call.Run<SoftmaxForward>(ArgsOf(call, 0, kIsLog, LengthsOf(call, LengthInput(call, false))));
}

template <bool kIsLog>
void Backward(Call& call) {
  const int y = call.input_count - 1, length = LengthInput(call, true);
  call.CheckGradient(call.Input(y).shape, call.Input(y).dtype);
  SoftmaxArgs args = ArgsOf(call, y, kIsLog, LengthsOf(call, length));
  if (length) args.dlengths = call.Write(1);
  call.Run<SoftmaxBackward>(args);
}

template <bool kIsLog>
void Define(Definition& definition) {
  definition.infer_shape = InferShape;
  definition.infer_type = [stock = definition.infer_type](const NodeAttrs& attrs, auto* in,
                                                          auto* out) {
    CheckTypes(attrs, *in, out->front());
    return stock(attrs, in, out);
  };
  definition.forward = Forward<kIsLog>;
  definition.backward = Backward<kIsLog>;
  definition.supports = Supports;
  definition.backward_data = 1;
}

// An older name, whose `mode` gives the axis. Stock's gradient is along axis 1 in either mode.
void DefineActivation(Definition& definition) {
  definition.forward = Forward<false>;
  definition.backward = Backward<false>;
  definition.supports = [](const Call& call, int) {
    const int least = Text(call.attrs, "mode") == "channel" ? 3 : 1;
    return call.IsAllFloat32() && call.Result(0).shape.ndim() >= least;
  };
  definition.on_gpus = false;
}

}  // namespace

const Registrar kSoftmaxActivation({.name = "SoftmaxActivation",
                                    .backward = "_backward_SoftmaxActivation",
                                    .define = DefineActivation});

const Registrar kSoftmax(
    {.name = "softmax",
     .backward = "_backward_softmax",
     .define = Define<false>,
     .explicit_name = "mxop_softmax",
     .description = "Computes exp(data / temperature) / sum(exp(data / temperature)) along an "
                    "axis, like softmax.\n\n"
                    "With use_length, each row ends at its length, and is 0 from there on."});

const Registrar kLogSoftmax(
    {.name = "log_softmax",
     .backward = "_backward_log_softmax",
     .define = Define<true>,
     .explicit_name = "mxop_log_softmax",
     .description = "Computes the logarithm of softmax along an axis, like log_softmax.\n\n"
                    "Its sums are wider than the data, so long float16 rows are right."});

}  // namespace mxop
