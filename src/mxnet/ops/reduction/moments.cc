#include "kernels/reduction/moments.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/ops/reduction/reduction.h"

namespace mxop {
namespace {

constexpr int kResults = 2;
constexpr int kBackwardData = 2;  // of (dmean, dvar, x, mean, var)

bool Supports(const Call& call, int data) {
  const DType dtype = DType(call.Input(data).dtype);
  if (!IsFloat(dtype)) return call.Decline("its data is not floating-point");
  // Stock squares float16 as it is, and divides a gradient that it should only add to.
  return call.is_preferred(dtype == DType::kFloat16 || call.requests[0] == mxnet::kAddTo);
}

void Forward(Call& call) {
  call.Run<MeanAndVariance>(ForwardReduction(call, AxesArgument(call.attrs, "axes"), kResults));
}

void Backward(Call& call) {
  if (!call.Wants(0) || call.Input(kBackwardData).shape.Size() == 0) return;
  const mxnet::TShape axes = AxesArgument(call.attrs, "axes");
  call.Run<MeanAndVariance>(BackwardReduction(call, axes, kResults, kBackwardData));
}

void Define(Definition& definition) {
  WordInference(definition, "axes");
  definition.infer_shape = [infer = definition.infer_shape](const nnvm::NodeAttrs& attrs, auto* in,
                                                            auto* out) {
    if (AxesArgument(attrs, "axes").ndim() == 0) Refuse(attrs, "axes must name at least one axis");
    return infer(attrs, in, out);
  };
  definition.forward = Forward;
  definition.backward = Backward;
  definition.supports = Supports;
  definition.backward_data = kBackwardData;
}

}  // namespace

const Registrar kMoments(
    {.name = "moments",
     .backward = "_backward_moments",
     .define = Define,
     .explicit_name = "mxop_moments",
     .description =
         "Computes the mean and the variance over any axes, like moments.\n\n"
         "Both are right on data that lies far from zero, in any floating-point dtype."});

}  // namespace mxop
