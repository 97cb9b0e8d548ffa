// `norm`, and the part of numpy mode's `linalg.norm` that computes the same.
#include "kernels/reduction/norm.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/ops/reduction/reduction.h"

namespace mxop {
namespace {

using mxnet::TShape;
using nnvm::NodeAttrs;

double Order(const NodeAttrs& attrs) {
  // Not Number(), which refuses the infinite orders that go to stock.
  const std::string* text = FindArgument(attrs, "ord");
  double order = 2;
  if (text && !(std::istringstream(*text) >> order)) return 0;
  return order;
}

bool SupportsArrays(const Call& call, int data) {
  const bool backward = data > 0;
  const DType dtype = DType(call.Input(data).dtype);
  const DType result = DType(backward ? call.Input(data + 1).dtype : call.Result(0).dtype);
  if (!IsFloat(dtype) || !IsFloat(result)) return call.Decline("an array is not floating-point");
  // Stock's GPU kernels sum float16 as it is, and in any dtype order 2's gradient at zero is NaN.
  // They may refuse an out_dtype. The two passes share no state, so they need not decide alike.
  return call.is_preferred(dtype == DType::kFloat16 || dtype != result ||
                           (backward && Order(call.attrs) == 2));
}

void DefinePasses(Definition& definition, int x) {
  definition.forward = [](Call& call) {
    if (!call.Wants(0)) return;
    const TShape axes = AxesArgument(call.attrs, "axis");
    call.Run<Norm>({ForwardReduction(call, axes, 1), int(Order(call.attrs))});
  };
  definition.backward = [x](Call& call) {
    if (!call.Wants(0) || call.Input(x).shape.Size() == 0) return;
    const TShape axes = AxesArgument(call.attrs, "axis");
    call.Run<Norm>({BackwardReduction(call, axes, 1, x), int(Order(call.attrs))});
  };
  definition.backward_data = x;
}

void Define(Definition& definition) {
  DefinePasses(definition, 1);  // of (dy, x, y)
  definition.supports = SupportsArrays;
  WordInference(definition, "axis");
  definition.infer_shape = [infer = definition.infer_shape](const NodeAttrs& attrs, auto* in,
                                                            auto* out) {
    const double order = Order(attrs);
    if (order != 1 && order != 2) Refuse(attrs, "ord must be 1 or 2, but is ", order);
    return infer(attrs, in, out);
  };
}

// Whether numpy's rules make this a norm of the elements, and not one of a matrix's rows, columns
// or singular values. Python's side says in `flag` what kind of `ord` it was given.
bool IsElementwise(const NodeAttrs& attrs, int rank) {
  constexpr int kFlattened = -2, kFrobenius = 1, kNuclear = 2;
  const double order = Order(attrs), flag = Number(attrs, "flag", -1);
  const TShape axes = AxesArgument(attrs, "axis");
  const auto is_valid = [=](int64_t axis) { return axis >= -rank && axis < rank; };
  if (flag == kFlattened) return order == 2 && axes.ndim() == 0;
  if (!std::all_of(axes.begin(), axes.end(), is_valid)) return false;
  const int count = axes.ndim() ? axes.ndim() : rank;
  if (count == 1) return (order == 1 || order == 2) && flag != kNuclear;
  const bool repeats = axes.ndim() == 2 && (axes[0] - axes[1]) % rank == 0;
  return count == 2 && order == 2 && flag == kFrobenius && !repeats;
}

void DefineForNumpy(Definition& definition) {
  DefinePasses(definition, 4);  // after the gradients of the result and of three hidden outputs
  definition.supports = [](const Call& call, int data) {
    if (IsElementwise(call.attrs, call.Input(data).shape.ndim())) return SupportsArrays(call, data);
    return call.Decline("it is not a vector's norm of order 1 or 2, or Frobenius's");
  };
}

}  // namespace

const Registrar kNorm(
    {.name = "norm",
     .backward = "_backward_norm",
     .define = Define,
     .explicit_name = "mxop_norm",
     .description = "Computes the norm of order 1 or 2 over any axes, like norm.\n\n"
                    "It neither overflows nor underflows where the result fits, and its gradient "
                    "at zero is 0 and not NaN."});

const Registrar kNumpyNorm({.name = "_npi_norm",
                            .backward = "_backward_npi_norm",
                            .define = DefineForNumpy});

}  // namespace mxop
