#include "mxnet/ops/elementwise/activation.h"

#include <limits>

#include "cpu/simd.h"
#include "kernels/elementwise/activation.h"
#include "kernels/training/random.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/maps.h"
#include "mxnet/operands/sweeps.h"

namespace mxop {
namespace {

using namespace elementwise;
using mxnet::TShape;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kDefaultSlope = 0.25;

// Stock's ReLU and leaky ReLU then run in MKLDNN.
bool SuitsMkldnn(Call::Array data) {
  const bool has_dtype =
      DType(data.dtype) == DType::kFloat32 || DType(data.dtype) == DType::kBfloat16;
  return UsesMkldnn() && has_dtype && data.shape.ndim() >= 1 && data.shape.ndim() <= 5;
}

// In any layout. With one slope, the whole array is one channel.
Operands Arrange(Call& call, int x, int dy, bool has_channels) {
  const TShape& shape = call.Input(x).shape;
  if (has_channels) return OperandsByAxis(call, 1, x, dy);
  Operands operands =
      shape.ndim() > 0 ? OperandsByAxis(call, 0, x, dy) : PlainOperands(call, {}, x, dy);
  operands.view = {1, 1, int64_t(shape.Size()), 1};
  return operands;
}

void Forward(StockActivation kind, Call& call) {
  if (!call.Wants(0)) return;
  const Call::Array data = call.Input(0);
  const ActivationArgs args(kind, call, data, 1);
  Operands operands = Arrange(call, 0, 0, args.activation.slope_count > 1);
  operands.activation = &args.activation;
  call.Run<ActivationForward>(operands);
}

void Backward(StockActivation kind, Call& call) {
  const Call::Array data = call.Input(1);
  call.CheckGradient(data.shape, data.dtype);
  ActivationArgs args(kind, call, data, 2);
  // Outside MKLDNN stock reads the output, so a program may have overwritten the input by now.
  // Their signs are the same unless the slope is negative.
  const bool reads_output =
      kind == StockActivation::kLeaky && !SuitsMkldnn(data) && args.activation.slopes[0] >= 0;
  Operands operands = Arrange(call, reads_output ? 2 : 1, 0, args.activation.slope_count > 1);
  operands.activation = &args.activation;
  const bool learns = kind == StockActivation::kPrelu && call.Wants(1);
  if (learns) args.AskForSlopeGradients(operands.view.channels());
  call.Run<ActivationBackward>(operands);
  if (learns) args.PutSlopeGradients(call.Write(1));
}

bool IsFloatData(const Call& call, int data) {
  return IsFloat(DType(call.Input(data).dtype)) || call.Decline("its data is not floating-point");
}

void DefineClip(Definition& definition) {
  definition.forward = [](Call& call) { Forward(StockActivation::kClip, call); };
  definition.backward = [](Call& call) { Backward(StockActivation::kClip, call); };
  definition.supports = IsFloatData;
  definition.backward_data = 1;
  definition.on_gpus = false;
}

std::optional<Elementwise> ClipAsFunction(const nnvm::NodeAttrs& attrs) {
  return Elementwise{&kClip, {&Terms::a}, 1, Float(attrs, "a_min"), Float(attrs, "a_max")};
}

std::string_view ActType(const nnvm::NodeAttrs& attrs) {
  return IsGiven(attrs, "act_type") ? Text(attrs, "act_type") : "leaky";
}

std::optional<Elementwise> LeakyReluAsFunction(const nnvm::NodeAttrs& attrs) {
  if (ActType(attrs) == "gelu") return Elementwise{&kGelu, {&Terms::a}};
  if (ActType(attrs) == "prelu") return Elementwise{&kLeaky, {&Terms::a, &Terms::b}};
  if (ActType(attrs) == "selu") return Elementwise{&kSelu, {&Terms::a}};
  const float slope = Float(attrs, "slope", kDefaultSlope);
  if (ActType(attrs) == "elu") return Elementwise{&kElu, {&Terms::a}, 1, slope};
  if (ActType(attrs) != "leaky") return {};
  return Elementwise{slope == 0 ? &kLeakyOfZero : &kLeaky, {&Terms::a}, 1, slope};
}

// GELU, ELU and SELU.
bool IsCurved(const Call& call) {
  const std::string_view type = ActType(call.attrs);
  return type == "gelu" || type == "elu" || type == "selu";
}

// The inputs are x, or else dy, x and y. Each reads the one that stock's does.
void Curve(Call& call, bool is_backward) {
  const Elementwise curve = *LeakyReluAsFunction(call.attrs);
  Map map(call, call.Input(is_backward).shape);
  const Value input = map.Input(is_backward * (curve.function == &kSelu ? 2 : 1));
  Terms terms = curve.TermsOf(&input);
  if (is_backward) terms.y = input, terms.dy = map.Input(0);
  map.Output(0, is_backward ? curve.function->backward(terms)[0] : terms.y);
  map.Run();
}

// RReLU, whose slopes are its second output. In training they are random, and stock crashes.
void RandomSlopes(Call& call) {
  const TShape& shape = call.Input(0).shape;
  const float low = Float(call.attrs, "lower_bound", 0.125),
              high = Float(call.attrs, "upper_bound", 0.334);
  const Tensor slopes = call.WriteHidden(1);
  float* const data = static_cast<float*>(slopes.data);
  if (call.context.is_train) {
    call.Run<DrawSamples>({static_cast<Twister*>(abi::GeneratorsOf(call.context.requested.at(0))),
                           false, false, data, slopes.shape.size(), low, high - low});
  } else {
    std::fill_n(data, slopes.shape.size(), (low + high) / 2);
  }
  Map map(call, shape);
  const Value x = map.Input(0);
  map.Output(0, Select(x > 0, x, x * map.Input(data, shape)));
  map.Run();
}

// Stock's takes the gradient of the slopes for x, and y for the slopes.
void RandomSlopesBackward(Call& call) {
  Map map(call, call.Input(0).shape);
  const Value dy = map.Input(0);
  map.Output(0, Select(map.Input(2) > 0, dy, dy * map.Input(4)));
  map.Run();
}

StockActivation LeakyKind(const Call& call) {
  return ActType(call.attrs) == "prelu" ? StockActivation::kPrelu : StockActivation::kLeaky;
}

bool SupportsLeakyRelu(const Call& call, int data) {
  if (!IsFloatData(call, data)) return false;
  if (ActType(call.attrs) == "leaky") return true;
  if (IsCurved(call)) {
    const bool is_float32 = DType(call.Input(data).dtype) == DType::kFloat32;
    if (!is_float32) return call.Decline("it is a GELU, ELU or SELU that is not float32");
    return IsMappable(call, call.Input(data).shape);
  }
  if (ActType(call.attrs) == "rrelu") {
    if (call.IsAllFloat32() && IsMappable(call, call.Input(0).shape)) return true;
    if ((data || call.context.is_train) && call.Input(0).shape.Size() > 0)
      Refuse(call.attrs,
             "to train with act_type rrelu, data must be float32 with at most six axes");
    return false;
  }
  const TShape &shape = call.Input(data).shape, &slopes = call.Input(data + 1).shape;
  const bool fits = slopes.ndim() == 1 && shape.ndim() >= 1 &&
                    (slopes[0] == 1 || (shape.ndim() >= 2 && slopes[0] == shape[1]));
  return fits || call.Decline("its gamma is neither one value nor one for each index of axis 1");
}

void DefineLeakyRelu(Definition& definition) {
  definition.forward = [](Call& call) {
    if (ActType(call.attrs) == "rrelu") return RandomSlopes(call);
    IsCurved(call) ? Curve(call, false) : Forward(LeakyKind(call), call);
  };
  definition.backward = [](Call& call) {
    call.CheckGradient(call.Input(1).shape, call.Input(1).dtype);
    if (ActType(call.attrs) == "rrelu") return RandomSlopesBackward(call);
    IsCurved(call) ? Curve(call, true) : Backward(LeakyKind(call), call);
  };
  definition.supports = SupportsLeakyRelu;
  // Stock's result has the layout of the first input, which is x or dy. Its PReLU and SELU are not
  // MKLDNN's.
  definition.blocked_in_stock = [](const Call& call, int) {
    const std::string_view type = ActType(call.attrs);
    return type != "prelu" && type != "selu" && type != "rrelu" && call.IsBlocked(0);
  };
  definition.adjust = [](nnvm::Op& op, nnvm::Op&) {
    abi::SetAttribute<mxnet::FResourceRequest>(op, "FResourceRequest", [](const auto& attrs) {
      return std::vector<mxnet::ResourceRequest>(ActType(attrs) == "rrelu",
                                                 mxnet::ResourceRequest::kParallelRandom);
    });
  };
  definition.backward_data = 1;
  definition.on_gpus = false;
}

}  // namespace

std::optional<StockActivation> StockActivationOf(const nnvm::NodeAttrs& attrs) {
  const std::optional<Elementwise> node = Elementwise::OfAny(attrs);
  if (!node) return {};
  if (node->function == &kQuietRelu) return StockActivation::kActivation;
  if (node->function == &kRelu) return StockActivation::kRelu;
  if (!IsReplaced(attrs.op->name)) return {};
  if (node->function == &kClip) return StockActivation::kClip;
  if (node->function != &kLeaky && node->function != &kLeakyOfZero) return {};
  return node->operands.size() > 1 ? StockActivation::kPrelu : StockActivation::kLeaky;
}

ActivationArgs::ActivationArgs(StockActivation kind, Call& call, Call::Array data, int slopes)
    : dtype_(DType(data.dtype)), slopes_{0} {
  activation.kind = Activation::Kind::kLeaky;
  activation.nan_value = kNaN;
  if (kind == StockActivation::kClip) {
    activation.kind = Activation::Kind::kClip;
    activation.low = Float(call.attrs, "a_min");
    activation.high = Float(call.attrs, "a_max");
    activation.nan_gradient = 1;
  } else if (kind == StockActivation::kPrelu) {
    VisitFloat(dtype_, [&](auto element) {
      const auto* values = static_cast<const decltype(element)*>(call.Read(slopes).data);
      slopes_.resize(call.Input(slopes).shape.Size());
      for (size_t i = 0; i < slopes_.size(); ++i) slopes_[i] = cpu::Convert<double>(values[i]);
    });
  } else if (kind == StockActivation::kLeaky) {
    slopes_[0] = Float(call.attrs, "slope", kDefaultSlope);
    if (SuitsMkldnn(data)) activation.nan_gradient = 1 - slopes_[0];
    if (SuitsMkldnn(data) && slopes_[0] == 0) {  // so that minus infinity gives 0
      activation.kind = Activation::Kind::kRelu;
      activation.nan_value = kNaN;
    }
  } else {
    activation.kind = Activation::Kind::kRelu;
    const bool drops_nan = kind == StockActivation::kActivation && SuitsMkldnn(data);
    activation.nan_value = activation.nan_gradient = drops_nan ? 0 : kNaN;
  }
  activation.slopes = slopes_.data();
  activation.slope_count = slopes_.size();
}

void ActivationArgs::AskForSlopeGradients(int64_t channels) {
  slope_gradients_.assign(channels, 0);
  activation.slope_gradients = slope_gradients_.data();
}

void ActivationArgs::PutSlopeGradients(Output output) const {
  VisitFloat(dtype_, [&](auto element) {
    using T = decltype(element);
    for (size_t slope = 0; slope < slopes_.size(); ++slope) {
      T& slot = static_cast<T*>(output.data)[slope];
      double total = output.adds() ? cpu::Convert<double>(slot) : 0;
      for (size_t i = slope; i < slope_gradients_.size(); i += slopes_.size())
        total += slope_gradients_[i];
      slot = cpu::Convert<T>(total);
    }
  });
}

void ActivationGradient(Call& call) {
  const auto [shape, dtype] = call.Input(1);
  call.CheckGradient(shape, dtype);
  call.Run<ActivationBackward>(Arrange(call, 1, 0, false));
}

const Registrar kClipOperator({.name = "clip",
                               .backward = "_backward_clip",
                               .define = DefineClip,
                               .traits = {.elementwise = ClipAsFunction}});
const Registrar kLeakyRelu({.name = "LeakyReLU",
                            .backward = "_backward_LeakyReLU",
                            .define = DefineLeakyRelu,
                            .traits = {.layouts = Layouts::kPassesOn,
                                       .elementwise = LeakyReluAsFunction}});

}  // namespace mxop
