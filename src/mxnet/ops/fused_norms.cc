// A fused operator takes its normalization's inputs and arguments, and runs that one's passes.
// These arguments come on top, with the activation's own:
//
//   norm         the normalization's operator
//   addition     the addition's operator, if there is one
//   activation   Activation, relu, clip, leaky or prelu
//   extra        "last" or "first": where the addend is among the inputs. PReLU's slopes come last
//   hides_*      see graph/hidden_layouts.h
//
// Its fourth output holds the ScaleShifts. BatchNormWithReLU is such an operator with none of
// these.
#include "mxnet/ops/fused_norms.h"

#include <algorithm>

#include "mxnet/binding/arguments.h"
#include "mxnet/binding/cpu_call.h"
#include "mxnet/graph/hidden_layouts.h"
#include "mxnet/ops/activation.h"
#include "mxnet/ops/batch_norm.h"

namespace mxop {
namespace {

using mxnet::NDArray;
using mxnet::TShape;
using nnvm::NodeAttrs;
using nnvm::NodeEntry;
using nnvm::Op;

enum Input { kData, kGamma, kBeta, kMovingMean, kMovingVar };
enum ForwardOutput { kOut, kMean, kSpread, kScaleShifts, kOutputCount };
// Then come the normalization's inputs, the scales and shifts, and the slopes or else perhaps the
// output.
enum BackwardInput { kDy, kSavedMean, kSavedSpread, kNormInputs };
constexpr int kExtraGradient = 3;  // after those of data, gamma and beta

struct Norm {
  Definition definition;
  size_t inputs;

  bool has_moving_statistics() const { return inputs > kMovingMean; }
};

// What a node's arguments ask for.
struct Form {
  StockActivation activation = StockActivation::kActivation;
  bool has_extra = false;
  bool extra_is_first = false;

  explicit Form(const NodeAttrs& attrs) {
    constexpr std::string_view kNames[] = {"Activation", "relu", "clip", "leaky", "prelu"};
    if (const std::string* name = FindArgument(attrs, "activation")) {
      const auto* found = std::find(std::begin(kNames), std::end(kNames), *name);
      if (found == std::end(kNames)) Refuse(attrs, "activation ", *name, " is unknown");
      activation = StockActivation(found - kNames);
    }
    const std::string* extra = FindArgument(attrs, "extra");
    has_extra = extra || has_slopes();
    extra_is_first = extra && *extra == "first";
  }

  bool has_slopes() const { return activation == StockActivation::kPrelu; }
  bool has_addend() const { return has_extra && !has_slopes(); }

  // The order of the inputs is that of the unfused graph, since MXNet lists arguments by it.
  template <class T>
  std::vector<T> ExtraLast(std::vector<T> inputs) const {
    if (extra_is_first) std::rotate(inputs.begin(), inputs.begin() + 1, inputs.end());
    return inputs;
  }

  template <class T>
  std::vector<T> InNodeOrder(std::vector<T> inputs) const {
    if (extra_is_first) std::rotate(inputs.begin(), inputs.end() - 1, inputs.end());
    return inputs;
  }
};

bool InferShape(const Norm& norm, const NodeAttrs& attrs, mxnet::ShapeVector* given,
                mxnet::ShapeVector* out) {
  const Form form(attrs);
  mxnet::ShapeVector in = form.ExtraLast(*given);
  if (!norm.definition.infer_shape(attrs, &in, out)) return false;
  const TShape& data = in[kData];
  if (form.has_addend()) AssignShape(attrs, "the addend", &in.back(), data);
  if (form.has_slopes() && !mxnet::shape_is_known(in.back())) in.back() = in[kGamma];
  if (form.has_slopes() && mxnet::shape_is_known(data) && !FusedSlopesFit(attrs, data, in.back())) {
    Refuse(attrs, "slopes of shape ", in.back(), " do not fit data of shape ", data);
  }
  const int64_t samples = norm.has_moving_statistics() ? 1 : data[0];
  const bool is_known = samples != -1 && in[kGamma][0] != -1;
  out->at(kScaleShifts) = TShape(
      {is_known ? samples * in[kGamma][0] : -1, int64_t(sizeof(ScaleShift) / sizeof(double))});
  *given = form.InNodeOrder(in);
  return true;
}

bool InferType(const Norm& norm, const NodeAttrs& attrs, std::vector<int>* given,
               std::vector<int>* out) {
  const Form form(attrs);
  std::vector<int> in = form.ExtraLast(*given);
  if (form.has_extra && in[kData] == -1) in[kData] = in.back();
  if (!norm.definition.infer_type(attrs, &in, out)) return false;
  if (form.has_extra) {
    AssignDType(attrs, form.has_slopes() ? "the slopes" : "the addend", &in.back(), in[kData]);
  }
  out->at(kScaleShifts) = int(DType::kFloat64);
  *given = form.InNodeOrder(in);
  return true;
}

const auto [kHidesOutput, kHidesDataGradient, kHidesAddendGradient] = kLayoutArguments;

// Whether a fused node's output is blocked only because stock's is. Its backward pass must then
// hold on to it, as stock's does. Or a reader could work in place, and pass on a layout that it
// drops in stock.
bool FollowsStocksLayout(const NodeAttrs& fused) {
  return !Flag(fused, kHidesOutput, true) && Text(fused, "norm") == "BatchNorm" &&
         IsOneOf(Text(fused, "addition"), {"", "elemwise_add"}) &&
         IsOneOf(Text(fused, "activation"), {"Activation", "leaky"});
}

// These two give Call::may_write_blocked. `last_term` is the index of the addend, or else of the
// data.
bool MayBlockOutput(const Call& call, int last_term) {
  if (Flag(call.attrs, kHidesOutput, false)) return true;
  if (!BatchNormIsBlockedInStock(call, last_term)) return false;
  return !IsFusedNorm(call.attrs) || (FollowsStocksLayout(call.attrs) && call.IsBlocked(last_term));
}

bool MayBlockGradient(const Call& call) {
  if (Flag(call.attrs, kHidesDataGradient, false)) return true;
  return BatchNormIsBlockedInStock(call, kNormInputs + kData) &&
         IsOneOf(Text(call.attrs, "norm"), {"", "BatchNorm"});
}

void Forward(const Norm& norm, Call& call) {
  const Form form(call.attrs);
  CpuArrays arrays = ArraysOf(call);
  arrays.inputs = form.ExtraLast(std::move(arrays.inputs));
  // SyncBatchNorm always writes ones into a fixed gamma. BatchNorm does so if its mean is wanted.
  if (Text(call.attrs, "norm") == "_contrib_SyncBatchNorm")
    arrays.requests[kMean] = mxnet::kWriteTo;
  ActivationArgs args(form.activation, call, call.Input(form.extra_is_first), norm.inputs);
  args.activation.scale_shifts = static_cast<ScaleShift*>(call.WriteHidden(kScaleShifts).data);
  args.activation.has_addend = form.has_addend();
  Fused fused{&args.activation};
  if (form.has_addend()) fused.addend = norm.inputs;
  const int last_term = form.has_addend() && !form.extra_is_first ? norm.inputs : 0;
  PerformOnCpu(norm.definition.forward, call.attrs, call.context, arrays, fused,
               MayBlockOutput(call, last_term));
}

void NormBackward(const Norm& norm, const Call& call, CpuArrays arrays,
                  const Activation* activation) {
  // Unfused, nothing would have run that could update the moving statistics.
  mxnet::OpContext context = call.context;
  context.is_train &= call.Wants(kData) || call.Wants(kGamma) || call.Wants(kBeta);
  const auto inputs = arrays.inputs.begin();
  arrays.inputs.erase(inputs + norm.definition.backward_data, inputs + kNormInputs);
  PerformOnCpu(norm.definition.backward, call.attrs, context, arrays, {activation},
               MayBlockGradient(call));
}

// The gradient of the sum is the addend's, so it is written out, and the output says where it
// flows.
NDArray GradientOfSum(const Call& call, const CpuArrays& arrays, const Activation& activation) {
  const NDArray &dy = arrays.inputs[kDy], &y = arrays.inputs.back();
  const auto scale_shift = [&](mxnet::OpReqType request, const NDArray& into, bool may_be_blocked) {
    PerformOnCpu(ActivationGradient, call.attrs, call.context, {{dy, y}, {request}, {into}},
                 {&activation}, may_be_blocked);
    return into;
  };
  const mxnet::OpReqType request = arrays.requests[kExtraGradient];
  if (request != mxnet::kNullOp)
    scale_shift(request, arrays.outputs[kExtraGradient],
                Flag(call.attrs, kHidesAddendGradient, false));
  if (RequestOf(request) == Request::kWrite) return arrays.outputs[kExtraGradient];
  return scale_shift(mxnet::kWriteTo, NDArray(y.shape(), y.ctx(), true, y.dtype()),
                     MayBlockGradient(call));
}

void Backward(const Norm& norm, Call& call) {
  const Form form(call.attrs);
  CpuArrays arrays = ArraysOf(call);
  const int scale_shifts = kNormInputs + norm.inputs;
  // In that place, stock's BatchNormWithReLU leaves a workspace of integers.
  if (DType(call.Input(scale_shifts).dtype) != DType::kFloat64) RefuseLateLoad(call.attrs.op->name);
  ActivationArgs args(form.activation, call, call.Input(kNormInputs + kData), scale_shifts + 1);
  if (form.has_addend()) {
    arrays.inputs[kDy] = GradientOfSum(call, arrays, args.activation);
    return NormBackward(norm, call, arrays, nullptr);
  }
  args.activation.scale_shifts = static_cast<ScaleShift*>(call.Read(scale_shifts).data);
  const bool learns = form.has_slopes() && call.Wants(kExtraGradient);
  if (learns) args.AskForSlopeGradients(call.Input(scale_shifts).shape[0]);
  NormBackward(norm, call, arrays, &args.activation);
  if (learns) args.PutSlopeGradients(call.Write(kExtraGradient));
}

std::vector<NodeEntry> Gradient(const Norm& norm, const Op& backward, const nnvm::ObjectPtr& node,
                                const NodeEntry& dy) {
  const Form form(node->attrs);
  const std::vector<NodeEntry> inputs = form.ExtraLast(abi::LinksOf(*node).inputs);
  const nnvm::ObjectPtr result =
      abi::MakeNode(backward, node->attrs.name + "_backward", abi::ArgumentsOf(node->attrs));
  abi::NodeLinks& links = abi::LinksOf(*result);
  links.control_deps = {node};
  links.inputs = {dy, {node, kMean, 0}, {node, kSpread, 0}};
  links.inputs.insert(links.inputs.end(), inputs.begin(), inputs.begin() + norm.inputs);
  links.inputs.emplace_back(node, kScaleShifts, 0);
  if (form.has_slopes()) links.inputs.push_back(inputs.back());
  if (form.has_addend() || FollowsStocksLayout(node->attrs))
    links.inputs.emplace_back(node, kOut, 0);

  std::vector<NodeEntry> gradients = {{result, kData, 0}, {result, kGamma, 0}, {result, kBeta, 0}};
  if (norm.has_moving_statistics()) {
    gradients.resize(norm.inputs, {abi::MakeNode(*Op::Get("_NoGradient"), "NoGradient", {}), 0, 0});
  }
  if (form.has_extra) gradients.emplace_back(result, kExtraGradient, 0);
  return form.InNodeOrder(gradients);
}

void Define(const Norm& norm, Definition& definition) {
  definition.infer_shape = [=](const auto&... all) { return InferShape(norm, all...); };
  definition.infer_type = [=](const auto&... all) { return InferType(norm, all...); };
  definition.forward = [=](Call& call) { Forward(norm, call); };
  definition.backward = [=](Call& call) { Backward(norm, call); };
}

Norm NormNamed(std::string_view name) {
  Norm norm{{}, name == "BatchNorm" ? 5u : 3u};
  for (const Operator& op : Operators()) {
    if (op.stock_name == name) op.define(norm.definition);
  }
  return norm;
}

// `least`, and one more with an extra input.
std::function<uint32_t(const NodeAttrs&)> CountWithExtra(uint32_t least) {
  return abi::ForMxnet(std::function(
      [=](const NodeAttrs& attrs) -> uint32_t { return least + Form(attrs).has_extra; }));
}

void DeclareStatisticsUpdate(const Op& backward) {
  abi::SetAttribute<nnvm::FMutateInputs>(backward, "FMutateInputs", [](const NodeAttrs&) {
    return std::vector<uint32_t>{kNormInputs + kMovingMean, kNormInputs + kMovingVar};
  });
}

void RegisterFused(const std::string& norm_name) {
  const Norm norm = NormNamed(norm_name);
  Definition definition;
  Define(norm, definition);
  const std::string name = kFusedPrefix + norm_name;
  Op& forward = dmlc::Registry<Op>::Get()->__REGISTER_OR_GET__(name);
  Op& backward = dmlc::Registry<Op>::Get()->__REGISTER_OR_GET__("_backward" + name);

  forward.get_num_inputs = CountWithExtra(norm.inputs);
  forward.num_outputs = kOutputCount;
  abi::SetAttribute<nnvm::FNumVisibleOutputs>(forward, "FNumVisibleOutputs",
                                              [](const NodeAttrs&) { return 1u; });
  abi::SetAttribute<nnvm::FListOutputNames>(forward, "FListOutputNames", [](const NodeAttrs&) {
    return std::vector<std::string>{"output", "mean", "spread", "scales and shifts"};
  });
  abi::SetAttribute(forward, "FInferShape", definition.infer_shape);
  abi::SetAttribute(forward, "FInferType", definition.infer_type);
  abi::SetAttribute<nnvm::FGradient>(
      forward, "FGradient",
      [norm, &backward](const nnvm::ObjectPtr& node, const std::vector<NodeEntry>& dy) {
        return Gradient(norm, backward, node, dy.front());
      });

  backward.get_num_inputs = abi::ForMxnet(std::function([norm](const NodeAttrs& attrs) -> uint32_t {
    return kNormInputs + norm.inputs + 1 + (Form(attrs).has_extra || FollowsStocksLayout(attrs));
  }));
  backward.get_num_outputs = CountWithExtra(kExtraGradient);
  abi::SetAttribute(backward, "TIsBackward", true);

  if (norm.has_moving_statistics()) {
    abi::SetAttribute<nnvm::FMutateInputs>(forward, "FMutateInputs", [](const NodeAttrs& attrs) {
      const uint32_t first = Form(attrs).extra_is_first;
      return std::vector{first + kMovingMean, first + kMovingVar};
    });
    DeclareStatisticsUpdate(backward);
  }

  Service service{definition.forward, nullptr};
  service.name = "fused " + norm_name;
  SetCpuKernel(forward, forward, service);
  service.pass = definition.backward;
  service.name += " backward";
  SetCpuKernel(backward, backward, service);
}

void DefineBatchNormWithRelu(Definition& definition) {
  const Norm norm = NormNamed("BatchNorm");
  Define(norm, definition);
  definition.on_gpus = false;  // stock has no kernel there either
  // Stock forgets to, so that reading the statistics after backward() races with their update.
  definition.adjust = [](Op&, Op& backward) { DeclareStatisticsUpdate(backward); };
}

}  // namespace

bool FusedSlopesFit(const NodeAttrs& norm, const TShape& data, const TShape& slopes) {
  if (slopes == TShape(1, 1)) return true;
  const int axis = Number(norm, "axis", 1);
  return data.ndim() > 1 && (axis == 1 || axis == 1 - data.ndim()) && slopes == TShape(1, data[1]);
}

void RegisterFusedNorms() {
  for (const char* name : {"BatchNorm", "InstanceNorm", "GroupNorm"}) RegisterFused(name);
}

const Registrar kBatchNormWithRelu({"_contrib_BatchNormWithReLU", nullptr,
                                    "_backward_contrib_BatchNormWithReLU", nullptr,
                                    DefineBatchNormWithRelu});

}  // namespace mxop
