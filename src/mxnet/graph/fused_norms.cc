// A fused operator takes the inputs and arguments of its normalization and its activation, and runs
// the normalization's passes. Its fourth output holds the ScaleShifts. BatchNormWithReLU is such an
// operator, with no plan.
#include "mxnet/graph/fused_norms.h"

#include <algorithm>

#include "mxnet/binding/cpu_call.h"
#include "mxnet/ops/elementwise/activation.h"
#include "mxnet/ops/normalization/batch_norm.h"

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

struct Form : FusedPlan {
  Form() = default;  // BatchNormWithReLU's

  explicit Form(const FusedPlan& listed)
      : FusedPlan(listed),
        activation(StockActivationOf(members.back().attrs()).value()),
        has_extra(inputs > int(members[0].operands.size())),
        extra_is_first(members[0].operands[kData] > 0),
        is_batch_norm(OperatorOf(members[0].node) == "BatchNorm"),
        is_synchronized(OperatorOf(members[0].node) == "_contrib_SyncBatchNorm"),
        is_mkldnns(
            is_batch_norm && (!has_addend() || OperatorOf(members[1].node) == "elemwise_add") &&
            (activation == StockActivation::kActivation || activation == StockActivation::kLeaky)) {
  }

  static const Form& Of(const NodeAttrs& attrs) {
    static const Form& unplanned = *new Form;
    return FindPlanned(attrs) ? PlanOf<Form>(attrs) : unplanned;
  }

  StockActivation activation = StockActivation::kActivation;
  bool has_extra = false;  // the addend, or PReLU's slopes
  bool extra_is_first = false;
  bool is_batch_norm = true, is_synchronized = false;
  bool is_mkldnns = false;  // whether stock runs every member in MKLDNN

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
  const Form& form = Form::Of(attrs);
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
  const Form& form = Form::Of(attrs);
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

// Whether a fused node's output is blocked only because stock's is. Its backward pass must then
// hold on to it, as stock's does. Or a reader could work in place, and pass on a layout that it
// drops in stock.
bool FollowsStocksLayout(const NodeAttrs& fused) {
  return !HiddenOf(fused).output && Form::Of(fused).is_mkldnns;
}

// These two give Call::may_write_blocked. `last_term` is the index of the addend, or else of the
// data.
bool MayBlockOutput(const Call& call, int last_term) {
  if (HiddenOf(call.attrs).output) return true;
  if (!BatchNormIsBlockedInStock(call, last_term)) return false;
  return !FindPlanned(call.attrs) || (FollowsStocksLayout(call.attrs) && call.IsBlocked(last_term));
}

bool MayBlockGradient(const Call& call) {
  const Form& form = Form::Of(call.attrs);
  if (HiddenOf(call.attrs).gradients[form.extra_is_first]) return true;
  return BatchNormIsBlockedInStock(call, kNormInputs + kData) && form.is_batch_norm;
}

void Forward(const Norm& norm, Call& call) {
  const Form& form = Form::Of(call.attrs);
  CpuArrays arrays = ArraysOf(call);
  arrays.inputs = form.ExtraLast(std::move(arrays.inputs));
  // SyncBatchNorm always writes ones into a fixed gamma. BatchNorm does so if its mean is wanted.
  if (form.is_synchronized) arrays.requests[kMean] = mxnet::kWriteTo;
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
  const Form& form = Form::Of(call.attrs);
  if (request != mxnet::kNullOp)
    scale_shift(request, arrays.outputs[kExtraGradient],
                HiddenOf(call.attrs).gradients[form.extra_is_first ? 0 : form.inputs - 1]);
  if (RequestOf(request) == Request::kWrite) return arrays.outputs[kExtraGradient];
  return scale_shift(mxnet::kWriteTo, NDArray(y.shape(), y.ctx(), true, y.dtype()),
                     MayBlockGradient(call));
}

void Backward(const Norm& norm, Call& call) {
  const Form& form = Form::Of(call.attrs);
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

std::vector<NodeEntry> Gradient(const Norm& norm, const nnvm::ObjectPtr& node,
                                const NodeEntry& dy) {
  const Form& form = Form::Of(node->attrs);
  const std::vector<NodeEntry> inputs = form.ExtraLast(InputsOf(node));
  std::vector<NodeEntry> saved = {dy, {node, kMean, 0}, {node, kSpread, 0}};
  saved.insert(saved.end(), inputs.begin(), inputs.begin() + norm.inputs);
  saved.emplace_back(node, kScaleShifts, 0);
  if (form.has_slopes()) saved.push_back(inputs.back());
  if (form.has_addend() || FollowsStocksLayout(node->attrs)) saved.emplace_back(node, kOut, 0);
  const nnvm::ObjectPtr result = BackwardOf(node, saved).node;

  std::vector<NodeEntry> gradients = {{result, kData, 0}, {result, kGamma, 0}, {result, kBeta, 0}};
  if (norm.has_moving_statistics()) {
    gradients.resize(norm.inputs, abi::MakeEntry("_NoGradient", "NoGradient", {}, {}));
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
    if (op.name == name) op.define(norm.definition);
  }
  return norm;
}

void DeclareStatisticsUpdate(const Op& backward) {
  abi::SetAttribute<nnvm::FMutateInputs>(backward, "FMutateInputs", [](const NodeAttrs&) {
    return std::vector<uint32_t>{kNormInputs + kMovingMean, kNormInputs + kMovingVar};
  });
}

void DeclareInterface(const Norm& norm, Op& forward, Op& backward) {
  forward.get_num_inputs = Counter(InputCount);
  forward.num_outputs = kOutputCount;
  abi::SetAttribute<nnvm::FNumVisibleOutputs>(forward, "FNumVisibleOutputs",
                                              [](const NodeAttrs&) { return 1u; });
  abi::SetAttribute<nnvm::FListOutputNames>(forward, "FListOutputNames", [](const NodeAttrs&) {
    return std::vector<std::string>{"output", "mean", "spread", "scales and shifts"};
  });
  backward.get_num_inputs = Counter([inputs = norm.inputs](const NodeAttrs& attrs) {
    return kNormInputs + inputs + 1 + (Form::Of(attrs).has_extra || FollowsStocksLayout(attrs));
  });
  backward.get_num_outputs =
      Counter([](const NodeAttrs& attrs) { return kExtraGradient + Form::Of(attrs).has_extra; });
  if (!norm.has_moving_statistics()) return;
  abi::SetAttribute<nnvm::FMutateInputs>(forward, "FMutateInputs", [](const NodeAttrs& attrs) {
    const uint32_t first = Form::Of(attrs).extra_is_first;
    return std::vector{first + kMovingMean, first + kMovingVar};
  });
  DeclareStatisticsUpdate(backward);
}

[[maybe_unused]] const bool kListed = [] {
  for (const std::string name : {"BatchNorm", "InstanceNorm", "GroupNorm"}) {
    const auto define = [name](Definition& definition) {
      const Norm norm = NormNamed(name);
      Define(norm, definition);
      definition.gradient = [=](auto& node, auto& dy) { return Gradient(norm, node, dy.front()); };
      definition.adjust = [=](Op& forward, Op& backward) {
        DeclareInterface(norm, forward, backward);
      };
    };
    const auto with = [&](const char* prefix) { return strdup((prefix + name).c_str()); };
    Registrar({.name = with("_mxop_fused_"),
               .backward = with("_backward_mxop_fused_"),
               .define = define,
               .origin = Origin::kInternal,
               .traits = {.layouts = Layouts::kOfData},
               .reported_as = with("fused ")});
  }
  return true;
}();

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

NodeEntry FusedNorm(const Gathered& gathered) {
  const NodeAttrs& norm = gathered.members.front().attrs();
  abi::Arguments arguments = abi::ArgumentsOf(gathered.members.back().attrs());
  arguments.merge(abi::ArgumentsOf(norm));
  return gathered.As(TraitsOf(norm).fused_norm, std::make_shared<Form>(gathered), arguments);
}

const Registrar kBatchNormWithRelu({.name = "_contrib_BatchNormWithReLU",
                                    .backward = "_backward_contrib_BatchNormWithReLU",
                                    .define = DefineBatchNormWithRelu,
                                    .traits = {.has_moving_statistics = true}});

}  // namespace mxop
