#include "kernels/normalization/sample_norm.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/sweeps.h"

namespace mxop {
namespace {

using mxnet::TShape;
using nnvm::NodeAttrs;

enum Input { kData, kGamma, kBeta };
enum ForwardOutput { kOut, kMean, kSpread };

// How an operator divides data of some shape. Sizes are unknown where those of the shape are.
struct Division {
  View view;
  int64_t parameters;
  TShape moments;
  int64_t group_size = 0;
};

// What sets the three operators apart.
struct Kind {
  // `given` is the length of the parameters, or -1 if that is unknown.
  Division (*divide)(const NodeAttrs&, const TShape&, int64_t given);
  bool weighted;  // gamma runs along each channel
  bool spread_is_variance;
  double default_eps;
  int backward_data;  // among the backward pass's inputs; gamma comes next
};

Division ByAxis(const NodeAttrs& attrs, const TShape& shape, int64_t) {
  const int axis = Axis(attrs, shape, -1);
  TShape moments = shape;
  moments[axis] = 1;
  const View view{1, Product(shape, 0, axis), shape[axis], Product(shape, axis + 1, shape.ndim())};
  return {view, shape[axis], moments};
}

void CheckRank(const NodeAttrs& attrs, const TShape& shape) {
  if (shape.ndim() < 3)
    Refuse(attrs, "data must have at least 3 dimensions, but has shape ", shape);
}

Division ByInstance(const NodeAttrs& attrs, const TShape& shape, int64_t) {
  CheckRank(attrs, shape);
  const View view{1, Product(shape, 0, 2), Product(shape, 2, shape.ndim()), 1};
  return {view, shape[1], TShape({shape[0], shape[1]})};
}

Division ByGroup(const NodeAttrs& attrs, const TShape& shape, int64_t given) {
  CheckRank(attrs, shape);
  const int64_t groups = Number(attrs, "num_groups", 1);
  if (groups < 1 || (shape[1] != -1 && shape[1] % groups != 0)) {
    Refuse(attrs, "num_groups must be above zero and divide the channels of data of shape ", shape,
           ", but is ", groups);
  }
  const View view{1, shape[0] * groups, Product(shape, 1, shape.ndim()) / groups, 1};
  const TShape moments({shape[0], groups});
  if (given == -1 || given == groups) return {view, groups, moments};
  if (shape[1] != -1 && given != shape[1]) {
    Refuse(attrs, "gamma and beta must have one value for each of the ", groups,
           " groups or for each of the ", shape[1], " channels, but have ", given);
  }
  if (view.size() == 0) return {view, given, moments};
  return {ByInstance(attrs, shape, given).view, given, moments, given / groups};
}

constexpr Kind kLayer{ByAxis, true, false, 1e-5, 1};
constexpr Kind kInstance{ByInstance, false, true, 1e-3, 3};
constexpr Kind kGroup{ByGroup, false, false, 1e-5, 1};

template <const Kind& kKind>
bool InferShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  Epsilon(attrs, kKind.default_eps);
  const TShape& shape = in->at(kData);
  if (!mxnet::ndim_is_known(shape)) return false;
  const TShape& given = in->at(mxnet::shape_is_known(in->at(kGamma)) ? kGamma : kBeta);
  const Division division =
      kKind.divide(attrs, shape, mxnet::shape_is_known(given) ? int64_t(given.Size()) : -1);
  AssignFlatShape(attrs, "gamma", &in->at(kGamma), division.parameters);
  AssignFlatShape(attrs, "beta", &in->at(kBeta), division.parameters);
  AssignShape(attrs, "out", &out->at(kOut), shape);
  AssignShape(attrs, "mean", &out->at(kMean), division.moments);
  AssignShape(attrs, "std", &out->at(kSpread), division.moments);
  return true;
}

bool InferType(const NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out) {
  for (int input : {kGamma, kBeta}) {
    if (in->at(kData) == -1) in->at(kData) = in->at(input);
  }
  const int dtype = InferDataDType(attrs, in, out);
  if (dtype == -1) return false;
  AssignDType(attrs, "gamma", &in->at(kGamma), dtype);
  AssignDType(attrs, "beta", &in->at(kBeta), dtype);
  AssignDType(attrs, "mean", &out->at(kMean), dtype);
  AssignDType(attrs, "std", &out->at(kSpread), dtype);
  return true;
}

// Blocked data serves as it is if each channel of each sample is normalized by itself.
Operands OperandsOf(Call& call, const View& view, int x, int dy) {
  const TShape& shape = call.Input(x).shape;
  const bool is_by_instance =
      shape.ndim() >= 3 && view.channels() == Product(shape, 0, 2) && view.lanes == 1;
  if (!call.may_write_blocked || !is_by_instance) return PlainOperands(call, view, x, dy);
  const std::optional<Layout> layout = call.LayoutOfInput(x);
  const auto by_channel = layout ? layout->ChannelView(ShapeOf(shape), 1) : std::nullopt;
  if (!by_channel || by_channel->outer != shape[0]) return PlainOperands(call, view, x, dy);
  Operands operands = OperandsByAxis(call, 1, x, dy);
  operands.view.planes *= std::exchange(operands.view.outer, 1);
  return operands;
}

// The inputs x and dy are the same in the forward pass. gamma follows x.
SampleNormArgs SharedArgs(const Kind& kind, Call& call, int x, int dy) {
  const Division division =
      kind.divide(call.attrs, call.Input(x).shape, call.Input(x + kGamma).shape.Size());
  SampleNormArgs args{};
  args.eps = Epsilon(call.attrs, kind.default_eps);
  args.parameters = division.parameters;
  args.group_size = division.group_size;
  args.spread_is_variance = kind.spread_is_variance;
  args.gamma = call.Read(x + kGamma).data;
  args.beta = x == dy ? call.Read(kBeta).data : nullptr;
  args.operands = OperandsOf(call, division.view, x, dy);
  if (kind.weighted)
    args.operands.gamma_beta = {std::exchange(args.gamma, {}), std::exchange(args.beta, {})};
  return args;
}

void Forward(const Kind& kind, Call& call) {
  SampleNormArgs args = SharedArgs(kind, call, kData, kData);
  args.mean = call.WriteHidden(kMean).data;
  args.spread = call.WriteHidden(kSpread).data;
  call.Run<SampleNormForward>(args);
}

void Backward(const Kind& kind, Call& call) {
  const auto [shape, dtype] = call.Input(kind.backward_data);
  call.CheckGradient(shape, dtype);
  SampleNormArgs args = SharedArgs(kind, call, kind.backward_data, 0);
  args.dgamma = call.Write(kGamma);
  args.dbeta = call.Write(kBeta);
  call.Run<SampleNormBackward>(args);
}

template <const Kind& kKind>
void Define(Definition& definition) {
  definition.infer_shape = InferShape<kKind>;
  definition.infer_type = InferType;
  definition.forward = [](Call& call) { Forward(kKind, call); };
  definition.backward = [](Call& call) { Backward(kKind, call); };
  definition.backward_data = kKind.backward_data;
}

// Stock's GPU kernels would take the first values of gamma for those of the groups.
mxnet::FCompute WithOneGammaPerGroup(const mxnet::FCompute& kernel, int data) {
  if (!kernel) return nullptr;
  return [=](const NodeAttrs& attrs, const auto& context, const auto& inputs, const auto& requests,
             const auto& outputs) {
    if (inputs[data + kGamma].Size() != Number(attrs, "num_groups", 1)) {
      Refuse(attrs, "on a GPU, a gamma for each channel needs mxop's kernels");
    }
    kernel(attrs, context, inputs, requests, outputs);
  };
}

void DefineGroupNorm(Definition& definition) {
  Define<kGroup>(definition);
  definition.stock_gpu_forward = WithOneGammaPerGroup(definition.stock_gpu_forward, kData);
  definition.stock_gpu_backward =
      WithOneGammaPerGroup(definition.stock_gpu_backward, kGroup.backward_data);
}

constexpr const char* kInstanceName = "InstanceNorm";
constexpr const char* kInstanceBackwardName = "_backward_InstanceNorm";

void DefineInstanceNorm(Definition& definition) {
  Define<kInstance>(definition);
  // Stock's is an older kind of operator, for which an unknown dtype is float32.
  definition.infer_type = [](const NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out) {
    if (InferType(attrs, in, out)) return true;
    in->at(kData) = mshadow::kFloat32;
    return InferType(attrs, in, out);
  };
  if (!abi::HasFeature("CUDA")) return;
  constexpr const char* kKey = "FStatefulCompute<gpu>";
  definition.stock_gpu_forward = StockStatefulKernel(kInstanceName, kInstanceName, kKey);
  definition.stock_gpu_backward = StockStatefulKernel(kInstanceName, kInstanceBackwardName, kKey);
}

}  // namespace

const Registrar kLayerNorm(
    {.name = "LayerNorm",
     .backward = "_backward_LayerNorm",
     .define = Define<kLayer>,
     .explicit_name = "mxop_layer_norm",
     .description = "Layer normalization, like LayerNorm.\n\n"
                    "Computes (data - mean) / sqrt(var + eps) * gamma + beta, with mean and "
                    "var taken along axis.\n"
                    "gamma and beta hold one value for each index of that axis."});

const Registrar kInstanceNorm(
    {.name = kInstanceName,
     .backward = kInstanceBackwardName,
     .define = DefineInstanceNorm,
     .traits = {.fused_norm = "_mxop_fused_InstanceNorm"},
     .explicit_name = "mxop_instance_norm",
     .description = "Instance normalization, like InstanceNorm.\n\n"
                    "Computes (data - mean) / sqrt(var + eps) * gamma + beta, with mean and var "
                    "taken over every\n"
                    "axis after axis 1. gamma and beta hold one value for each index of axis 1."});

const Registrar kGroupNorm(
    {.name = "GroupNorm",
     .backward = "_backward_GroupNorm",
     .define = DefineGroupNorm,
     .traits = {.fused_norm = "_mxop_fused_GroupNorm"},
     .explicit_name = "mxop_group_norm",
     .description =
         "Group normalization, like GroupNorm.\n\n"
         "Computes (data - mean) / sqrt(var + eps) * gamma + beta, with mean and var taken over\n"
         "each of num_groups equal parts of a sample. gamma and beta hold one value for each "
         "group,\n"
         "or one for each channel."});

}  // namespace mxop
