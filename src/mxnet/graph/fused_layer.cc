#include "mxnet/graph/fused_layer.h"

#include "kernels/convolution/epilogue.h"
#include "mxnet/binding/cpu_call.h"
#include "mxnet/binding/weight_layouts.h"
#include "mxnet/ops/convolution/convolution_choice.h"

namespace mxop {
namespace {

using mxnet::NDArray;
using mxnet::TShape;
using nnvm::NodeAttrs;

bool IsDense(const NodeAttrs& attrs) { return attrs.op->name == "FullyConnected"; }

bool IsPrelu(const Elementwise& map) {
  return map.function == &elementwise::kLeaky && map.operands.size() > 1;
}

struct Layer : FusedPlan {
  Layer(const FusedPlan& listed, bool follows_stock)
      : FusedPlan(listed), follows_stock(follows_stock) {
    if (has_norm) {
      fixes_gamma = Flag(members[1].attrs(), "fix_gamma", true);
      eps = Epsilon(members[1].attrs(), 1e-3f);
    }
    size_t next = 1 + has_norm;
    FindAddendAndSlopes(next);
    // The commonest members need no program.
    next += TakeAddition(next);
    next += TakeActivation(next);
    if (next < members.size()) WriteProgram(next);
  }

  Elementwise MapAt(size_t i) const { return Elementwise::Of(members[i].attrs()).value(); }

  bool Reads(size_t i, int value) const {
    return std::count(members[i].operands.begin(), members[i].operands.end(), value);
  }

  // Of the result of the member before, which may then be overwritten.
  bool IsLastToRead(size_t i) const {
    for (size_t later = i + 1; later < members.size(); ++later) {
      if (Reads(later, inputs + i - 1)) return false;
    }
    return i < members.size() && Reads(i, inputs + i - 1);
  }

  void FindAddendAndSlopes(size_t first) {
    for (size_t i = first; i < members.size(); ++i) {
      const std::vector<int>& operands = members[i].operands;
      for (size_t k = 0; k < operands.size(); ++k) {
        if (operands[k] < inputs) (k && IsPrelu(MapAt(i)) ? slopes : addend) = operands[k];
      }
    }
  }

  bool TakeAddition(size_t i) {
    epilogue.adds_first =
        IsLastToRead(i) && MapAt(i).function == &elementwise::kAdd && Reads(i, addend);
    return epilogue.adds_first;
  }

  bool TakeActivation(size_t i) {
    using namespace elementwise;
    if (!IsLastToRead(i) || members[i].operands[0] != int(inputs + i - 1)) return false;
    const Elementwise map = MapAt(i);
    if (map.function == &kClip && map.b <= map.c) {
      epilogue.low = map.b, epilogue.high = map.c;
    } else if (map.function == &kRelu || map.function == &kQuietRelu) {
      epilogue.low = 0, epilogue.nan_is_low = map.function == &kQuietRelu;
    } else if (IsPrelu(map) || (map.function == &kLeaky && slopes < 0)) {
      epilogue.leaks = true, epilogue.slope = map.b;
    } else {
      return false;
    }
    return true;
  }

  void WriteProgram(size_t first) {
    std::vector<Value> values(inputs + first, program.Input(0));
    if (addend >= 0) values[addend] = program.Input(1);
    if (slopes >= 0) values[slopes] = program.Input(2);
    for (size_t i = first; i < members.size(); ++i) {
      std::vector<Value> operands;
      for (const int operand : members[i].operands) operands.push_back(values[operand]);
      values.push_back(MapAt(i).TermsOf(operands.data()).y);
    }
    epilogue.program = &program, epilogue.result = values.back();
  }

  const bool follows_stock;  // whether its output may be blocked where stock's is
  const bool is_dense = IsDense(members[0].attrs());
  const bool has_norm = members.size() > 1 && RoleOf(members[1].attrs()) == Role::kNorm;
  const Windows windows{members[0].node->attrs};
  const mxnet::FComputeEx unfused =
      abi::GetAttribute<mxnet::FComputeEx>(*members[0].node->op(), "FComputeEx<cpu>");
  // Whether stock's members keep the layout of its convolution, on images whose channels fill
  // blocks.
  const bool keeps_layout = std::all_of(members.begin(), members.end(), [](const Member& member) {
    return IsOneOf(OperatorOf(member.node), {"Convolution", "Deconvolution", "BatchNorm"}) ||
           Text(member.node->attrs, "act_type") == "relu";
  });
  bool fixes_gamma = false;
  float eps = 0;
  int addend = -1, slopes = -1;  // among the inputs
  Program program;
  Epilogue epilogue;  // but for its arrays
};

bool InferShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  const std::vector<Member>& members = PlanOf(attrs).members;
  const std::optional<mxnet::ShapeVector> shapes = InferMembers(PlanOf(attrs), in, out);
  if (!shapes) return false;
  for (const Member& member : members) {
    mxnet::ShapeVector operands;
    for (const int operand : member.operands) operands.push_back((*shapes)[operand]);
    if (!SuitsLayer(member.node->attrs, operands, members[0].node->attrs, (*shapes)[in->size()])) {
      Refuse(attrs, "its ", member.node->op()->name, " cannot be fused at these shapes");
    }
  }
  return true;
}

// An array in the shape of the layer's output, or of its data.
Image Read(Call& call, const Layer& layer, int input, int64_t channels) {
  if (!layer.is_dense) return ReadImage(call, input);
  return RowsOf(call.Read(input, {}, Aliasing::kApart), call.Input(input).shape.Size(), channels);
}

Image Write(Call& call, const Layer& layer, int64_t channels, const Layout& layout) {
  if (!layer.is_dense) return WriteImage(call, 0, layout);
  return RowsOf(call.Write(0), call.Result(0).shape.Size(), channels);
}

// All but its bias. Take it after the output.
Epilogue EpilogueOf(Call& call, const Layer& layer, int64_t channels) {
  Epilogue epilogue = layer.epilogue;
  if (layer.has_norm) {
    const std::vector<int>& given = layer.members[1].operands;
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

// Runs the layer's own operator, which is mostly stock's kernel, and then the other members.
void RunUnfused(Call& call, const Layer& layer, int64_t channels) {
  const auto& [node, own] = layer.members[0];
  const CpuArrays arrays = ArraysOf(call);
  std::vector<NDArray> operands;
  for (const int operand : own) operands.push_back(arrays.inputs[operand]);
  mxnet::OpContext context = call.context;
  context.is_train = !AllowReordering(operands[1]);  // in which mode stock reorders a copy
  layer.unfused(node->attrs, context, operands, arrays.requests, arrays.outputs);
  const NDArray& y = arrays.outputs[0];
  const bool has_epilogue = layer.members.size() > 1;
  call.may_write_blocked |= layer.follows_stock && layer.keeps_layout &&
                            (!has_epilogue || (y.shape().ndim() == 4 && channels % 16 == 0));
  const Layout layout =
      call.may_write_blocked && y.IsMKLDNNData() ? ImageLayout(LayoutOf(y), y.shape()) : Layout();
  if (layout.plain() && (has_epilogue || !call.may_write_blocked)) PlainOutput(y, mxnet::kWriteTo);
  if (!has_epilogue) return;
  const Image sums = Write(call, layer, channels, layout);
  call.Run<ApplyEpilogue>({sums, EpilogueOf(call, layer, channels)}, WidestSetFor({sums}));
}

ConvolutionArgs ArgsOf(Call& call, const Layer& layer, int64_t channels, const Layout& layout) {
  const std::vector<int>& own = layer.members[0].operands;
  ConvolutionArgs args{};
  args.y = Write(call, layer, channels, layout);
  args.x = Read(call, layer, own[0], call.Input(own[1]).shape[1]);
  args.weight = call.ReadFloats(own[1]);
  // Stock's kernels leave a weight in their own layout, which would be copied here at each call.
  if (call.IsBlocked(own[1])) KeepPlain(InputOf(call, own[1]));
  args.epilogue = EpilogueOf(call, layer, channels);
  if (own.size() > 2) args.epilogue.bias = call.ReadFloats(own[2]);
  return args;
}

void RunDense(Call& call, const Layer& layer) {
  const TShape& weight = call.Input(layer.members[0].operands[1]).shape;
  const int64_t rows = call.Result(0).shape.Size() / weight[0];
  const Algorithm algorithm = ChooseForDenseLayer(rows, weight[1], weight[0]);
  if (algorithm == Algorithm::kStock) return RunUnfused(call, layer, weight[0]);
  ConvolveRows(call, algorithm, ArgsOf(call, layer, weight[0], {}));
}

void RunConvolution(Call& call, const Layer& layer) {
  const bool hides_output = HiddenOf(call.attrs).output;
  const std::vector<int>& own = layer.members[0].operands;
  const TShape &data = call.Input(own[0]).shape, &result = call.Result(0).shape;
  const ConvolutionShape shape(layer.windows, data, call.Input(own[1]).shape, result);
  int64_t block = hides_output             ? WidestBlock()
                  : call.may_write_blocked ? shape.BlockInStock(true)
                                           : 1;
  while (result[1] % block) block = block > 8 ? block / 2 : 1;
  const bool reads_blocks = !ImageLayout(call.LayoutOfInput(own[0]), data).plain();
  const bool adds_blocks = layer.addend >= 0 && call.IsBlocked(layer.addend);
  const Algorithm algorithm =
      !shape.fits ? Algorithm::kStock
                  : ChooseForFusedLayer(
                        shape, {reads_blocks, adds_blocks, layer.members.size() > 1,
                                MayBeReordered(InputOf(call, own[1])),
                                !reads_blocks && !adds_blocks && !(hides_output && block > 1)});
  if (algorithm == Algorithm::kStock) return RunUnfused(call, layer, result[1]);
  if (algorithm == Algorithm::kPlanar || algorithm == Algorithm::kThin) block = 1;
  ConvolveData(call, shape, algorithm, ArgsOf(call, layer, result[1], InBlocks(result, block)));
}

void Define(Definition& definition) {
  definition.infer_shape = InferShape, definition.infer_type = InferFloat32;
  definition.forward = RunFusedLayer;
  definition.blocked_in_stock = [](const Call& call, int) { return HiddenOf(call.attrs).output; };
  // A hybridized block makes its gradient's graph, even if it only predicts.
  definition.gradient =
      abi::GetAttribute<nnvm::FGradient>(*nnvm::Op::Get("zeros_like"), "FGradient");
  definition.adjust = [](nnvm::Op& op, nnvm::Op&) {
    op.get_num_inputs = Counter(InputCount);
    // It changes nothing, but this is what makes the moving statistics auxiliary states.
    abi::SetAttribute<nnvm::FMutateInputs>(op, "FMutateInputs", [](const NodeAttrs& attrs) {
      const Layer& layer = PlanOf<Layer>(attrs);
      if (!layer.has_norm) return std::vector<uint32_t>();
      const std::vector<int>& given = layer.members[1].operands;
      return std::vector<uint32_t>(given.begin() + 3, given.end());
    });
    abi::SetAttribute<mxnet::FResourceRequest>(op, "FResourceRequest", [](const NodeAttrs&) {
      return std::vector<mxnet::ResourceRequest>{mxnet::ResourceRequest::kTempSpace};  // for stock
    });
  };
}

const Registrar kLayer({.name = kFusedLayer,
                        .define = Define,
                        .origin = Origin::kInternal,
                        .traits = {.layouts = Layouts::kAsPlanned},
                        .reported_as = "fused layer"});

}  // namespace

Role RoleOf(const NodeAttrs& attrs) {
  if (!attrs.op || !IsReplaced(attrs.op->name)) return Role::kNone;
  if (TraitsOf(attrs).is_layer && HasChannelsFirst(attrs)) return Role::kLayer;
  if (attrs.op->name == "BatchNorm") return Role::kNorm;
  const std::optional<Elementwise> map = Elementwise::Of(attrs);
  return map && map->operands.size() < 3 ? Role::kMap : Role::kNone;
}

bool SuitsLayer(const NodeAttrs& member, const mxnet::ShapeVector& operands, const NodeAttrs& layer,
                const TShape& output) {
  const int channels = IsDense(layer) ? output.ndim() - 1 : 1;
  const Role role = RoleOf(member);
  if (role == Role::kLayer) {
    const std::vector<int64_t> pads = Integers(member, "pad");
    return operands[0].Size() > 0 && output.Size() > 0 && output.ndim() <= 5 &&
           std::all_of(pads.begin(), pads.end(), [](int64_t pad) { return pad >= 0; });
  }
  if (role == Role::kNorm) return Axis(member, output, 1) == channels;
  if (operands[0] != output) return false;
  if (!IsPrelu(*Elementwise::Of(member))) return operands.back() == output;
  return operands[1].Size() == 1 || (channels == 1 && operands[1] == TShape(1, output[1]));
}

void RunFusedLayer(Call& call) {
  if (!call.Wants(0)) return;
  const Layer& layer = PlanOf<Layer>(call.attrs);
  layer.is_dense ? RunDense(call, layer) : RunConvolution(call, layer);
}

nnvm::NodeEntry FusedLayer(const Gathered& gathered, bool follows_stock) {
  return gathered.As(kFusedLayer, std::make_shared<Layer>(gathered, follows_stock));
}

}  // namespace mxop
