#include "mxnet/graph/fused_layer.h"

#include <deque>
#include <set>

#include "mxnet/binding/cpu_call.h"
#include "mxnet/ops/convolution/convolution_choice.h"
#include "mxnet/precision.h"

namespace mxop {
namespace {

using mxnet::TShape;
using nnvm::NodeAttrs;

// Each layer has the node's inputs, and then the output of the layer before.
struct Layers : FusedPlan {
  Layers(const FusedPlan& listed, bool follows_stock) : FusedPlan(listed) {
    for (size_t first = 0, end = 0; first < members.size(); first = end) {
      FusedPlan own{inputs + 1, {}};
      do {
        for (int& operand : own.members.emplace_back(members[end]).operands) {
          if (operand >= inputs) operand = std::max<int>(operand + 1 - first, inputs);
        }
      } while (++end < members.size() && RoleOf(members[end].attrs()) != Role::kLayer);
      all.emplace_back(own, follows_stock);
    }
  }

  std::deque<Layer> all;
};

bool InferShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  const std::vector<Member>& members = PlanOf(attrs).members;
  const std::optional<mxnet::ShapeVector> shapes = InferMembers(PlanOf(attrs), in, out);
  if (!shapes) return false;
  for (size_t i = 0, layer = 0; i < members.size(); ++i) {
    if (RoleOf(members[i].attrs()) == Role::kLayer) layer = i;
    mxnet::ShapeVector operands;
    for (const int operand : members[i].operands) operands.push_back((*shapes)[operand]);
    if (!SuitsLayer(members[i].attrs(), operands, members[layer].attrs(),
                    (*shapes)[in->size() + layer])) {
      Refuse(attrs, "its ", members[i].node->op()->name, " cannot be fused at these shapes");
    }
  }
  return true;
}

// The data of a bottleneck, and the output of each of its layers.
mxnet::ShapeVector ShapesOf(const Call& call, const std::deque<Layer>& layers) {
  mxnet::ShapeVector shapes(layers.size() + 1, call.Result(0).shape);
  shapes[0] = shapes[1] = call.Input(layers[0].data()).shape;
  shapes[1][1] = shapes[2][1] = call.Input(layers[0].weight()).shape[0];
  return shapes;
}

// False if the layers have to run in turn after all.
bool RunBottleneck(Call& call, const std::deque<Layer>& layers, const mxnet::ShapeVector& shapes) {
  const ConvolutionShape last(layers.back().windows, shapes.rbegin()[1],
                              call.Input(layers.back().weight()).shape, shapes.back());
  const Image y = WriteImage(call, 0, BlockOfOutput(call, last, HiddenOf(call.attrs).output));
  InvertedBottleneck::Args args{};
  ConvolutionArgs* const each[] = {&args.expansion, &args.depthwise, &args.projection};
  const auto without_data = [](const TShape& shape) {
    return Image{nullptr, shape[0], shape[1], shape[2], shape[3]};
  };
  for (size_t k = 0; k < layers.size(); ++k) {
    ConvolutionArgs& own = *each[k] = ParametersOf(call, layers[k], shapes[k + 1][1]);
    own.x = k ? without_data(shapes[k]) : ReadImage(call, layers[0].data());
    own.y = k + 1 < layers.size() ? without_data(shapes[k + 1]) : y;
    own.in_bfloat16 = RoundsProducts() && k != 1 && own.x.channels >= 16 && own.x.channels % 2 == 0;
  }
  bool has_given_up = false;
  ConvolutionArgs& depthwise = args.depthwise;
  depthwise.rows = layers[1].windows.all[1], depthwise.columns = layers[1].windows.all[2];
  depthwise.groups = shapes[1][1], depthwise.has_given_up = &has_given_up;
  call.Run<InvertedBottleneck>(args);
  return !has_given_up;
}

void RunInTurn(Call& call, const std::deque<Layer>& layers, const mxnet::ShapeVector& shapes) {
  const CpuArrays given = ArraysOf(call);
  CpuArrays own = given;
  for (size_t k = 0; k < layers.size(); ++k) {
    const bool is_last = k + 1 == layers.size();
    own.outputs[0] =
        is_last ? given.outputs[0] : mxnet::NDArray(shapes[k + 1], given.outputs[0].ctx(), true);
    const bool hides_output = !is_last || HiddenOf(call.attrs).output;
    PerformOnCpu([&](Call& each) { RunLayer(each, layers[k], hides_output); }, call.attrs,
                 call.context, own, {}, !is_last || call.may_write_blocked);
    own.inputs.resize(given.inputs.size()), own.inputs.push_back(own.outputs[0]);
  }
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
      std::set<uint32_t> states;
      for (const Member& member : PlanOf(attrs).members) {
        if (RoleOf(member.attrs()) == Role::kNorm)
          states.insert(member.operands.begin() + 3, member.operands.end());
      }
      return std::vector<uint32_t>(states.begin(), states.end());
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

void RunFusedLayer(Call& call) {
  if (!call.Wants(0)) return;
  const std::deque<Layer>& layers = PlanOf<Layers>(call.attrs).all;
  if (layers.size() == 1) return RunLayer(call, layers[0], HiddenOf(call.attrs).output);
  const mxnet::ShapeVector shapes = ShapesOf(call, layers);
  if (!SuitsBottleneck(shapes[0], layers[1].windows.all[1], shapes[2]) ||
      !RunBottleneck(call, layers, shapes))
    RunInTurn(call, layers, shapes);
}

nnvm::NodeEntry FusedLayer(const Gathered& gathered, bool follows_stock) {
  return gathered.As(kFusedLayer, std::make_shared<Layers>(gathered, follows_stock));
}

}  // namespace mxop
