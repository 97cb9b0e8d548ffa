#include "mxnet/ops/fused_chain.h"

#include <numeric>

#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/graph/graph.h"
#include "mxnet/ops/elementwise.h"
#include "mxnet/ops/views.h"

namespace mxop {
namespace {

using mxnet::TShape;
using nnvm::NodeAttrs;
using nnvm::NodeEntry;
using nnvm::Op;

// What the passes of a chain share. Input k of `program` is that of the node, and dy comes last.
struct Chain {
  explicit Chain(const NodeAttrs& attrs) : steps(StepsOf(attrs)) {
    const int inputs = InputCount(attrs);
    std::vector<Value> values;
    for (int k = 0; k < inputs; ++k) values.push_back(program.Input(k));
    std::vector<std::optional<Value>> sums(inputs + steps.size());
    sums.back() = program.Input(inputs);
    std::vector<elementwise::Terms> terms;
    for (const Step& step : steps) {
      std::vector<Value> operands;
      for (const int operand : step.operands) operands.push_back(values[operand]);
      terms.push_back(Elementwise::Of(step.node->attrs).value().TermsOf(operands.data()));
      values.push_back(terms.back().y);
    }
    y = values.back();
    for (int i = steps.size() - 1; i >= 0; --i) {
      const Elementwise step = *Elementwise::Of(steps[i].node->attrs);
      terms[i].dy = sums[inputs + i].value();  // the gate admits no step that gets no gradient
      const elementwise::Gradients own = step.function.backward(terms[i]);
      for (size_t k = 0; k < step.operands.size(); ++k) {
        if (step.operands[k] == 'c') continue;
        const Value term = own[step.operands[k] - 'a'];
        std::optional<Value>& sum = sums[steps[i].operands[k]];
        sum = sum ? *sum + term : term;
      }
    }
    for (int k = 0; k < inputs; ++k) {
      if (sums[k]) gradients.emplace(k, *sums[k]);
    }
    std::vector<bool> is_needed(program.instructions.size());
    for (const auto& [input, gradient] : gradients) is_needed[gradient.index] = true;
    program.MarkOperands(is_needed);
    for (int k = 0; k < inputs; ++k) {
      if (is_needed[k]) saved.push_back(k);
    }
  }

  const std::vector<Step> steps;
  Program program;
  Value y;
  // The backward node's outputs, by input. An input that is only a condition has none.
  std::map<int, Value> gradients;
  std::vector<int> saved;  // the inputs that the backward node has, after dy
};

bool InferShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  const std::vector<Step>& steps = Parsed<Chain>(attrs).steps;
  const std::optional<mxnet::ShapeVector> shapes = InferSteps(steps, in, out);
  if (!shapes) return false;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].node->op()->name == "where" &&
        (*shapes)[steps[i].operands[0]] != (*shapes)[in->size() + i]) {
      Refuse(attrs, "a fused condition must have the shape of the result");
    }
  }
  const int rank = out->front().ndim();
  if (rank < 1 || rank > kMostChainRank) Refuse(attrs, "it takes one to five axes");
  return true;
}

TShape Broadcast(TShape shape, TShape other) {
  if (other.ndim() > shape.ndim()) std::swap(shape, other);
  for (int axis = 0; axis < other.ndim(); ++axis) {
    if (other[axis] != 1) shape[axis + shape.ndim() - other.ndim()] = other[axis];
  }
  return shape;
}

// The chain's program, with the call's arrays as its inputs. `places` has where each is, or -1.
void Adopt(Map& map, const Chain& chain, const std::vector<int>& places) {
  std::vector<Instruction> instructions = chain.program.instructions;
  for (size_t k = 0; k < places.size(); ++k) {
    if (places[k] >= 0) instructions[k] = map.program.instructions[map.Input(places[k]).index];
  }
  map.program.instructions = std::move(instructions);
}

void Forward(Call& call) {
  if (call.Result(0).shape.Size() == 0) return;
  const Chain& chain = Parsed<Chain>(call.attrs);
  Map map(call, call.Result(0).shape);
  std::vector<int> places(call.input_count);
  std::iota(places.begin(), places.end(), 0);
  Adopt(map, chain, places);
  map.Output(0, chain.y, nullptr, 1, Flag(call.attrs, "hides_output", false));
  map.Run();
}

void Backward(Call& call) {
  const Chain& chain = Parsed<Chain>(call.attrs);
  TShape shape(0, 0);
  for (size_t k = 0; k < call.requests.size(); ++k) shape = Broadcast(shape, call.Result(k).shape);
  for (int k = 1; k < call.input_count; ++k) shape = Broadcast(shape, call.Input(k).shape);
  call.CheckGradient(shape, mshadow::kFloat32);
  if (shape.Size() == 0) {
    for (size_t k = 0; k < call.requests.size(); ++k) Zeroed(call, k);
    return;
  }
  Map map(call, shape);
  std::vector<int> places(InputCount(call.attrs) + 1, -1);
  for (size_t i = 0; i < chain.saved.size(); ++i) places[chain.saved[i]] = 1 + i;
  places.back() = 0;
  Adopt(map, chain, places);
  const std::string_view hides = Text(call.attrs, "hides_gradients");
  int output = 0;
  for (const auto& [input, gradient] : chain.gradients) {
    map.Output(output++, gradient, nullptr, 1, hides[input] == '1');
  }
  map.Run();
}

std::vector<NodeEntry> Gradient(const Op& backward, const nnvm::ObjectPtr& node,
                                const NodeEntry& dy) {
  std::vector<NodeEntry> inputs{dy}, gradients;
  for (const int k : Parsed<Chain>(node->attrs).saved) inputs.push_back(InputsOf(node)[k]);
  const NodeEntry made = MakeEntry(backward.name, node->attrs.name + "_backward",
                                   abi::ArgumentsOf(node->attrs), inputs);
  abi::LinksOf(*made.node).control_deps.push_back(node);
  for (uint32_t k = 0, output = 0; k < InputCount(node->attrs); ++k) {
    // MXNet knows a gradient to be zero by this operator, and then skips what lies before it.
    gradients.push_back(Parsed<Chain>(node->attrs).gradients.count(k)
                            ? NodeEntry(made.node, output++, 0)
                            : MakeEntry("zeros_like", made.node->attrs.name + std::to_string(k), {},
                                        {InputsOf(node)[k]}));
  }
  return gradients;
}

}  // namespace

size_t InstructionsOfStep(const NodeAttrs& attrs) {
  Program program;
  const Value input = program.Input(0), operands[] = {input, input, input};
  const Elementwise step = Elementwise::Of(attrs).value();
  elementwise::Terms terms = step.TermsOf(operands);
  terms.dy = input;
  step.function.backward(terms);
  // The gradient of each operand may be added to another.
  return program.instructions.size() - 1 + step.operands.size();
}

void RegisterFusedChain() {
  Op& forward = dmlc::Registry<Op>::Get()->__REGISTER_OR_GET__(kFusedChain);
  Op& backward =
      dmlc::Registry<Op>::Get()->__REGISTER_OR_GET__(std::string("_backward") + kFusedChain);
  forward.get_num_inputs = abi::ForMxnet(std::function(InputCount));
  backward.get_num_outputs = abi::ForMxnet(std::function(
      [](const NodeAttrs& attrs) -> uint32_t { return Parsed<Chain>(attrs).gradients.size(); }));
  backward.get_num_inputs = abi::ForMxnet(std::function(
      [](const NodeAttrs& attrs) -> uint32_t { return 1 + Parsed<Chain>(attrs).saved.size(); }));
  abi::SetAttribute<mxnet::FInferShape>(forward, "FInferShape", InferShape);
  abi::SetAttribute<nnvm::FInferType>(forward, "FInferType", InferFloat32);
  abi::SetAttribute<nnvm::FGradient>(
      forward, "FGradient",
      [&backward](const nnvm::ObjectPtr& node, const std::vector<NodeEntry>& dy) {
        return Gradient(backward, node, dy.front());
      });
  abi::SetAttribute(backward, "TIsBackward", true);
  for (const Op* op : {&forward, &backward}) {
    abi::SetAttribute<nnvm::FInplaceOption>(*op, "FInplaceOption", [](const NodeAttrs&) {
      return std::vector<std::pair<int, int>>{{0, 0}};
    });
    Service service{op == &forward ? Forward : Backward, nullptr};
    service.name = op == &forward ? "fused chain" : "fused chain backward";
    service.blocked_in_stock = [](const Call&) { return true; };  // or hidden, as each output says
    SetCpuKernel(*op, *op, service);
  }
}

}  // namespace mxop
