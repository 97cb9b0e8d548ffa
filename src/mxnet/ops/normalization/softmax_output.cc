// SoftmaxOutput is a softmax whose gradient is that of the cross entropy with its labels.
#include <numeric>

#include "kernels/normalization/softmax.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/maps.h"
#include "mxnet/operands/sweeps.h"
#include "mxnet/ops/indexing/views.h"

namespace mxop {
namespace {

using mxnet::TShape;

// Both passes have the labels as their second input. The first is x, or else y.
constexpr int kLabel = 1;

bool HasManyOutputs(const Call& call) { return Flag(call.attrs, "multi_output", false); }
int ClassAxis(const Call& call) {
  return HasManyOutputs(call) ? 1 : call.Input(0).shape.ndim() - 1;
}

bool Supports(const Call& call, int) {
  const TShape& shape = call.Input(0).shape;
  if (!call.IsAllFloat32() || !IsMappable(call, shape) || shape.ndim() < 2) return false;
  if (shape.ndim() > 2 && !HasManyOutputs(call) && !Flag(call.attrs, "preserve_shape", false)) {
    return call.Decline("stock takes other axes for it in training than in prediction");
  }
  return shape[ClassAxis(call)] <= 1 << 24;  // so that float32 holds each label
}

void Forward(Call& call) {
  if (!call.Wants(0)) return;
  const TShape& shape = call.Input(0).shape;
  const int axis = ClassAxis(call);
  const View view{1, Product(shape, 0, axis), shape[axis], Product(shape, axis + 1, shape.ndim())};
  call.Run<SoftmaxForward>({{PlainOperands(call, view, 0, 0), DType::kFloat32, {}}, 1, false, {}});
}

// What the gradient is divided by, as stock defines it.
double Normalizer(const Call& call, const std::vector<float>& labels, float ignored) {
  const TShape& shape = call.Input(0).shape;
  const std::string_view how = Text(call.attrs, "normalization");
  if (how == "valid")
    return std::max<size_t>(labels.size() - std::count(labels.begin(), labels.end(), ignored), 1);
  if (how == "batch") return labels.size();
  return HasManyOutputs(call) ? labels.size() / shape[0] : 1;
}

void Backward(Call& call) {
  const TShape& shape = call.Input(0).shape;
  const float scale = Float(call.attrs, "grad_scale", 1);
  Map map(call, shape);
  const Value y = map.Input(0);
  Value dx = y;
  std::vector<float> labels, classes;
  if (call.Input(kLabel).shape == shape) {
    dx = (y - map.Input(kLabel)) * scale;
  } else {
    const int axis = ClassAxis(call);
    TShape of_labels = shape, of_classes(shape.ndim(), 1);
    std::swap(of_labels[axis], of_classes[axis]);
    const float* const given = static_cast<const float*>(call.Read(kLabel).data);
    labels.resize(of_labels.Size()), classes.resize(shape[axis]);
    std::transform(given, given + labels.size(), labels.begin(),
                   [](float label) { return int(label); });
    std::iota(classes.begin(), classes.end(), 0);
    const float ignored = int(Float(call.attrs, "ignore_label", -1));
    const float smoothing = HasManyOutputs(call) ? 0 : Float(call.attrs, "smooth_alpha");
    const Value label = map.Input(labels.data(), of_labels),
                is_right = label == map.Input(classes.data(), of_classes);
    dx = y -
         (smoothing ? Select(is_right, 1 - smoothing, smoothing / (classes.size() - 1)) : is_right);
    if (Flag(call.attrs, "use_ignore", false)) dx = Select(label == ignored, 0, dx);
    dx = dx * float(scale / Normalizer(call, labels, ignored));
  }
  map.Output(0, dx);
  map.Run();
  Zeroed(call, kLabel);
}

// Stock's backward node is not given the head gradient, and with `out_grad` takes y for it.
nnvm::FGradient ScaledIfAsked(const nnvm::FGradient& stock) {
  return [=](const nnvm::ObjectPtr& node, const std::vector<nnvm::NodeEntry>& heads) {
    std::vector<nnvm::NodeEntry> gradients = stock(node, heads);
    if (!Flag(node->attrs, "out_grad", false)) return gradients;
    nnvm::NodeAttrs& attrs = gradients[0].node->attrs;
    attrs.dict.at("out_grad") = "False";
    abi::FromMxnet(attrs.op->attr_parser)(&attrs);
    gradients[0] =
        abi::MakeEntry("elemwise_mul", attrs.name + "_scaled", {}, {gradients[0], heads[0]});
    return gradients;
  };
}

void Define(Definition& definition) {
  definition.adjust = [](nnvm::Op& op, nnvm::Op&) {
    abi::SetAttribute(op, "FGradient",
                      ScaledIfAsked(abi::GetAttribute<nnvm::FGradient>(op, "FGradient")));
  };
  definition.forward = Forward;
  definition.backward = Backward;
  definition.supports = Supports;
  definition.on_gpus = false;
}

const Registrar kSoftmaxOutput({.name = "SoftmaxOutput",
                                .backward = "_backward_SoftmaxOutput",
                                .define = Define});

}  // namespace
}  // namespace mxop
