// np.var and np.std, on the kernel of moments. Their hidden second output is the mean.
#include <cmath>

#include "cpu/simd.h"
#include "kernels/reduction/moments.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/ops/reduction/reduction.h"

namespace mxop {
namespace {

bool IsStd(const nnvm::NodeAttrs& attrs) { return attrs.op->name == "_npi_std"; }

void Forward(Call& call) {
  const Tensor out = call.Write(0);
  if (!out.wanted()) return;
  ReductionArgs args = ForwardReduction(call, AxesArgument(call.attrs, "axis"), 0);
  std::vector<double> variances(out.shape.size());
  args.statistics[0] = {call.Write(1), DType(call.Result(1).dtype)};
  args.statistics[1] = {{variances.data(), Request::kWrite}, DType::kFloat64};
  call.Run<MeanAndVariance>(args);
  const double count = call.Input(0).shape.Size() / variances.size();
  const double factor = count / std::max(count - Number(call.attrs, "ddof", 0), 0.);
  const bool is_std = IsStd(call.attrs);
  VisitFloat(out.dtype, [&](auto element) {
    using T = decltype(element);
    std::transform(variances.begin(), variances.end(), static_cast<T*>(out.data), [&](double each) {
      return cpu::Convert<T>(is_std ? std::sqrt(each * factor) : each * factor);
    });
  });
}

// Stock's is zero. This one is made of stock's operators, so it serves every device and dtype:
//
//   var: dx = 2 dy (x - mean) / (n - ddof)    std: dx = dy (x - mean) / ((n - ddof) y)
std::vector<nnvm::NodeEntry> Gradient(const nnvm::ObjectPtr& node,
                                      const std::vector<nnvm::NodeEntry>& heads) {
  const nnvm::NodeAttrs& attrs = node->attrs;
  int made = 0;
  const auto make = [&](const char* op, std::vector<nnvm::NodeEntry> inputs,
                        const abi::Arguments& arguments = {}) {
    return abi::MakeEntry(op, attrs.name + "_backward" + std::to_string(made++), arguments,
                          std::move(inputs));
  };
  const auto scalar = [](double value) {
    return abi::Arguments{{"scalar", std::to_string(value)}};
  };
  const abi::Arguments kept{
      {"axis", IsGiven(attrs, "axis") ? *FindArgument(attrs, "axis") : "None"},
      {"keepdims", "True"}};
  const nnvm::NodeEntry x = abi::LinksOf(*node).inputs[0], mean = make("_npi_mean", {x}, kept);
  const auto back = [](const nnvm::NodeEntry& through, const nnvm::NodeEntry& head) {
    return abi::GetAttribute<nnvm::FGradient>(*through.node->op(), "FGradient")(through.node,
                                                                                {head})[0];
  };
  // Where the deviation is zero, so is x - mean.
  const nnvm::NodeEntry y(node, 0, 0);
  nnvm::NodeEntry slope =
      IsStd(attrs)
          ? make("elemwise_div",
                 {heads[0], make("elemwise_add", {y, make("_equal_scalar", {y}, scalar(0))})})
          : make("_mul_scalar", {heads[0]}, scalar(2));
  slope = make("reshape_like", {make("_np_reshape", {slope}, {{"newshape", "-1"}}), mean});
  if (IsGiven(attrs, "dtype"))
    slope = back(make("Cast", {mean}, {{"dtype", *FindArgument(attrs, "dtype")}}), slope);
  if (const double ddof = Number(attrs, "ddof", 0)) {
    const nnvm::NodeEntry share =
        make("_rdiv_scalar", {make("_np_sum", {make("ones_like", {x})}, kept)}, scalar(ddof));
    slope = make("elemwise_div", {slope, make("_rminus_scalar", {share}, scalar(1))});
  }
  // The second mean is what rounding took from the first, which counts on data far from zero.
  const nnvm::NodeEntry near = make("_npi_subtract", {x, mean});
  const nnvm::NodeEntry centred = make("_npi_subtract", {near, make("_npi_mean", {near}, kept)});
  return {make("elemwise_mul", {centred, back(mean, slope)})};
}

void Define(Definition& definition) {
  definition.forward = Forward;
  definition.gradient = Gradient;
  definition.supports = [](const Call& call, int) {
    const auto [shape, dtype] = call.Input(0);
    if (!IsFloat(DType(dtype)) || call.Result(0).dtype != dtype)
      return call.Decline("it is not of one floating-point dtype");
    const bool reduces = !IsGiven(call.attrs, "axis") || !Integers(call.attrs, "axis").empty();
    return (shape.Size() > 0 && reduces && call.requests[0] != mxnet::kAddTo) ||
           call.Decline("it reduces nothing");
  };
  definition.on_gpus = false;
}

const Registrar kVar({.name = "_npi_var", .define = Define, .feature = "sums"});
const Registrar kStd({.name = "_npi_std", .define = Define, .feature = "sums"});

}  // namespace
}  // namespace mxop
