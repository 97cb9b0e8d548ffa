#include "mxnet/ops/fused_layer.h"

#include "mxnet/binding/cpu_call.h"
#include "mxnet/binding/weight_layouts.h"
#include "mxnet/graph/graph.h"
#include "mxnet/ops/convolution_choice.h"
#include "mxnet/ops/elementwise.h"
#include "ops/epilogue.h"

namespace mxop {
namespace {

using mxnet::NDArray;
using mxnet::TShape;
using nnvm::NodeAttrs;

bool IsDense(const NodeAttrs& attrs) { return attrs.op->name == "FullyConnected"; }

// The kind of a LeakyReLU, or "" for any other operator.
std::string_view LeakyKind(const NodeAttrs& attrs) {
  if (attrs.op->name != "LeakyReLU") return "";
  return IsGiven(attrs, "act_type") ? Text(attrs, "act_type") : "leaky";
}

struct Layer {
  explicit Layer(const NodeAttrs& attrs) : steps(StepsOf(attrs)), inputs(InputCount(attrs)) {
    has_norm = steps.size() > 1 && RoleOf(steps[1].node->attrs) == Role::kNorm;
    if (has_norm) {
      fixes_gamma = Flag(steps[1].node->attrs, "fix_gamma", true);
      eps = Epsilon(steps[1].node->attrs, 1e-3f);
    }
    size_t next = 1 + has_norm;
    for (size_t i = next; i < steps.size(); ++i) {
      const bool is_prelu = LeakyKind(steps[i].node->attrs) == "prelu";
      for (size_t k = 0; k < steps[i].operands.size(); ++k) {
        if (steps[i].operands[k] < inputs) (is_prelu && k ? slopes : addend) = steps[i].operands[k];
      }
    }
    // The commonest steps need no program.
    if (FunctionAt(next) == &elementwise::kAdd && Reads(next, addend))
      epilogue.adds_first = true, ++next;
    if (const auto* function = FunctionAt(next); function == &elementwise::kClip) {
      const NodeAttrs& clip = steps[next].node->attrs;
      const float low = Float(clip, "a_min"), high = Float(clip, "a_max");
      if (low <= high) epilogue.low = low, epilogue.high = high, ++next;
    } else if (function == &elementwise::kRelu || function == &elementwise::kQuietRelu) {
      epilogue.low = 0, epilogue.nan_is_low = function == &elementwise::kQuietRelu, ++next;
    } else if (IsLastToRead(next) && steps[next].operands[0] == int(inputs + next - 1)) {
      const NodeAttrs& step = steps[next].node->attrs;
      if (LeakyKind(step) == "leaky" && slopes < 0) epilogue.slope = Float(step, "slope", 0.25);
      epilogue.leaks = LeakyKind(step) == "prelu" || epilogue.slope != 0;
      next += epilogue.leaks;
    }
    if (next == steps.size()) return;
    std::vector<Value> values(inputs + next, program.Input(0));
    if (addend >= 0) values[addend] = program.Input(1);
    if (slopes >= 0) values[slopes] = program.Input(2);
    for (; next < steps.size(); ++next) {
      std::vector<Value> operands;
      for (const int operand : steps[next].operands) operands.push_back(values[operand]);
      values.push_back(Apply(steps[next].node->attrs, operands));
    }
    epilogue.program = &program, epilogue.result = values.back();
  }

  bool Reads(size_t step, int value) const {
    return std::count(steps[step].operands.begin(), steps[step].operands.end(), value);
  }

  // Of the result of the step before.
  bool IsLastToRead(size_t step) const {
    for (size_t later = step + 1; later < steps.size(); ++later) {
      if (Reads(later, inputs + step - 1)) return false;
    }
    return step < steps.size() && Reads(step, inputs + step - 1);
  }

  // Of an elementwise step, if it is that.
  const elementwise::Function* FunctionAt(size_t step) const {
    if (!IsLastToRead(step)) return nullptr;
    const std::optional<Elementwise> found = Elementwise::Of(steps[step].node->attrs);
    return found ? &found->function : nullptr;
  }

  static Value Apply(const NodeAttrs& attrs, const std::vector<Value>& operands) {
    const std::string_view kind = LeakyKind(attrs);
    if (kind.empty()) return Elementwise::Of(attrs).value().TermsOf(operands.data()).y;
    const Value x = operands[0];
    if (kind == "gelu") return mxop::Apply(Opcode::kGelu, x);
    const float slope = Float(attrs, "slope", 0.25);
    if (kind == "leaky" && slope == 0) return mxop::Apply(Opcode::kMaximum, x, 0);
    return Select(x > 0, x, x * (kind == "prelu" ? operands[1] : Like(x, slope)));
  }

  const std::vector<Step> steps;
  const int inputs;
  const Windows windows{steps[0].node->attrs};
  const mxnet::FComputeEx unfused =
      abi::GetAttribute<mxnet::FComputeEx>(*steps[0].node->op(), "FComputeEx<cpu>");
  // Whether stock's steps keep the layout of its convolution, on images whose channels fill blocks.
  const bool keeps_layout = std::all_of(steps.begin(), steps.end(), [](const Step& step) {
    return IsOneOf(OperatorOf(step.node), {"Convolution", "BatchNorm"}) ||
           Text(step.node->attrs, "act_type") == "relu";
  });
  bool has_norm, fixes_gamma;
  float eps;
  int addend = -1, slopes = -1;  // among the inputs
  Program program;
  Epilogue epilogue;  // but for its arrays
};

bool InferShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  const std::vector<Step>& steps = Parsed<Layer>(attrs).steps;
  const std::optional<mxnet::ShapeVector> shapes = InferSteps(steps, in, out);
  if (!shapes) return false;
  for (const Step& step : steps) {
    mxnet::ShapeVector operands;
    for (const int operand : step.operands) operands.push_back((*shapes)[operand]);
    if (!SuitsLayer(step.node->attrs, operands, steps[0].node->attrs, (*shapes)[in->size()])) {
      Refuse(attrs, "its ", step.node->op()->name, " cannot be fused at these shapes");
    }
  }
  return true;
}

// A dense layer's rows are the pixels of one image, with its channels last.
Image RowsOf(const Output& array, int64_t size, int64_t channels) {
  return {static_cast<float*>(array.data), 1, channels, 1, size / channels, channels, array.adds()};
}

// An array in the shape of the layer's output, or of its data.
Image Read(Call& call, const Layer& layer, int input, int64_t channels) {
  if (!IsDense(layer.steps[0].node->attrs)) return ReadImage(call, input);
  return RowsOf(call.Read(input, {}, Aliasing::kApart), call.Input(input).shape.Size(), channels);
}

Image Write(Call& call, const Layer& layer, int64_t channels, const Layout& layout) {
  if (!IsDense(layer.steps[0].node->attrs)) return WriteImage(call, 0, layout);
  return RowsOf(call.Write(0), call.Result(0).shape.Size(), channels);
}

// All but its bias. Take it after the output.
Epilogue EpilogueOf(Call& call, const Layer& layer, int64_t channels) {
  Epilogue epilogue = layer.epilogue;
  if (layer.has_norm) {
    const std::vector<int>& given = layer.steps[1].operands;
    epilogue.norm = {layer.fixes_gamma ? nullptr : call.ReadFloats(given[1]),
                     call.ReadFloats(given[2]), call.ReadFloats(given[3]),
                     call.ReadFloats(given[4]), layer.eps};
  }
  if (layer.slopes >= 0) {
    epilogue.slopes = call.ReadFloats(layer.slopes);
    if (call.Input(layer.slopes).shape.Size() == 1)
      epilogue.slope = *std::exchange(epilogue.slopes, nullptr);
  }
  if (layer.addend >= 0) epilogue.addend = Read(call, layer, layer.addend, channels);
  return epilogue;
}

// Runs the layer's own operator, which is mostly stock's kernel, and then the other steps.
void RunUnfused(Call& call, const Layer& layer, int64_t channels) {
  const auto& [node, own] = layer.steps[0];
  const CpuArrays arrays = ArraysOf(call);
  std::vector<NDArray> operands;
  for (const int operand : own) operands.push_back(arrays.inputs[operand]);
  mxnet::OpContext context = call.context;
  context.is_train = !AllowReordering(operands[1]);  // in which mode stock reorders a copy
  layer.unfused(node->attrs, context, operands, arrays.requests, arrays.outputs);
  const NDArray& y = arrays.outputs[0];
  const bool has_steps = layer.steps.size() > 1;
  call.may_write_blocked |= Flag(call.attrs, "follows_stock", false) && layer.keeps_layout &&
                            (!has_steps || (y.shape().ndim() == 4 && channels % 16 == 0));
  const Layout layout =
      call.may_write_blocked && y.IsMKLDNNData() ? ImageLayout(LayoutOf(y), y.shape()) : Layout();
  if (layout.plain() && (has_steps || !call.may_write_blocked)) PlainOutput(y, mxnet::kWriteTo);
  if (!has_steps) return;
  const Image sums = Write(call, layer, channels, layout);
  call.Run<ApplyEpilogue>({sums, EpilogueOf(call, layer, channels)}, WidestSetFor({sums}));
}

ConvolutionArgs ArgsOf(Call& call, const Layer& layer, const Layout& layout) {
  const std::vector<int>& own = layer.steps[0].operands;
  const TShape& weight = call.Input(own[1]).shape;
  ConvolutionArgs args{};
  args.y = Write(call, layer, weight[0], layout), args.x = Read(call, layer, own[0], weight[1]);
  args.groups = 1, args.weight = call.ReadFloats(own[1]);
  // Stock's kernels leave a weight in their own layout, which would be copied here at each call.
  if (call.IsBlocked(own[1])) KeepPlain(InputOf(call, own[1]));
  args.epilogue = EpilogueOf(call, layer, weight[0]);
  if (own.size() > 2) args.epilogue.bias = call.ReadFloats(own[2]);
  return args;
}

void RunDense(Call& call, const Layer& layer) {
  const TShape& weight = call.Input(layer.steps[0].operands[1]).shape;
  const int64_t rows = call.Result(0).shape.Size() / weight[0];
  const Algorithm algorithm = ChooseForDenseLayer(rows, weight[1], weight[0]);
  if (algorithm == Algorithm::kStock) return RunUnfused(call, layer, weight[0]);
  const ConvolutionArgs args = ArgsOf(call, layer, {});
  algorithm == Algorithm::kDots ? call.Run<DotConvolution>(args)
                                : call.Run<DirectConvolution>(args);
}

void RunConvolution(Call& call, const Layer& layer, bool hides_output) {
  const std::vector<int>& own = layer.steps[0].operands;
  const ConvolutionShape shape(layer.windows, call.Input(own[0]).shape, call.Input(own[1]).shape,
                               call.Result(0).shape, true);
  int64_t block = hides_output ? WidestBlock() : call.may_write_blocked ? shape.BlockInStock() : 1;
  while (shape.y[1] % block) block = block > 8 ? block / 2 : 1;
  const Algorithm algorithm = ChooseForFusedLayer(
      shape, {!ImageLayout(call.LayoutOfInput(own[0]), shape.x).plain(), block > 1,
              layer.steps.size() > 1, MayBeReordered(InputOf(call, own[1]))});
  if (algorithm == Algorithm::kStock) return RunUnfused(call, layer, shape.y[1]);
  const ConvolutionArgs args = ArgsOf(call, layer, InBlocks(shape.y, block));
  // The direct kernel always finishes.
  if (!Convolve(call, shape, algorithm, args)) Convolve(call, shape, Algorithm::kDirect, args);
}

}  // namespace

Role RoleOf(const NodeAttrs& attrs) {
  if (!attrs.op || !IsReplaced(attrs.op->name)) return Role::kNone;
  if (IsDense(attrs) || (attrs.op->name == "Convolution" && HasChannelsFirst(attrs)))
    return Role::kLayer;
  if (attrs.op->name == "BatchNorm") return Role::kNorm;
  if (IsOneOf(LeakyKind(attrs), {"leaky", "prelu", "gelu"})) return Role::kMap;
  const std::optional<Elementwise> map = Elementwise::Of(attrs);
  return map && map->operands.size() < 3 ? Role::kMap : Role::kNone;
}

bool SuitsLayer(const NodeAttrs& step, const mxnet::ShapeVector& operands, const NodeAttrs& layer,
                const TShape& output) {
  const int channels = IsDense(layer) ? output.ndim() - 1 : 1;
  const Role role = RoleOf(step);
  if (role == Role::kLayer) {
    const std::vector<int64_t> pads = Integers(step, "pad");
    return operands[0].Size() > 0 && output.Size() > 0 && output.ndim() <= 5 &&
           std::all_of(pads.begin(), pads.end(), [](int64_t pad) { return pad >= 0; });
  }
  if (role == Role::kNorm) return Axis(step, output, 1) == channels;
  if (operands[0] != output) return false;
  if (LeakyKind(step) != "prelu") return operands.back() == output;
  return operands[1].Size() == 1 || (channels == 1 && operands[1] == TShape(1, output[1]));
}

void RunFusedLayer(const NodeAttrs& fused, Call& call, bool hides_output) {
  if (!call.Wants(0)) return;
  const Layer& layer = Parsed<Layer>(fused);
  IsDense(layer.steps[0].node->attrs) ? RunDense(call, layer)
                                      : RunConvolution(call, layer, hides_output);
}

void RegisterFusedLayer() {
  nnvm::Op& op = dmlc::Registry<nnvm::Op>::Get()->__REGISTER_OR_GET__(kFusedLayer);
  op.get_num_inputs = abi::ForMxnet(std::function(InputCount));
  abi::SetAttribute<mxnet::FInferShape>(op, "FInferShape", InferShape);
  abi::SetAttribute<nnvm::FInferType>(op, "FInferType", InferFloat32);
  // It changes nothing, but this is what makes the moving statistics auxiliary states.
  abi::SetAttribute<nnvm::FMutateInputs>(op, "FMutateInputs", [](const NodeAttrs& attrs) {
    const Layer& layer = Parsed<Layer>(attrs);
    if (!layer.has_norm) return std::vector<uint32_t>();
    return std::vector<uint32_t>(layer.steps[1].operands.begin() + 3,
                                 layer.steps[1].operands.end());
  });
  abi::SetAttribute<mxnet::FResourceRequest>(op, "FResourceRequest", [](const NodeAttrs&) {
    return std::vector<mxnet::ResourceRequest>{mxnet::ResourceRequest::kTempSpace};  // for stock
  });
  // A hybridized block makes its gradient's graph, even if it only predicts.
  abi::SetAttribute(op, "FGradient",
                    abi::GetAttribute<nnvm::FGradient>(*nnvm::Op::Get("zeros_like"), "FGradient"));
  const auto hides = [](const Call& call) { return Flag(call.attrs, "hides_output", false); };
  Service service{[=](Call& call) { RunFusedLayer(call.attrs, call, hides(call)); }, nullptr};
  service.name = "fused layer";
  service.blocked_in_stock = hides;
  SetCpuKernel(op, op, service);
}

}  // namespace mxop
