#include "mxnet/graph/fused_chain.h"

#include <numeric>

#include "mxnet/operands/maps.h"
#include "mxnet/ops/indexing/views.h"

namespace mxop {
namespace {

using mxnet::TShape;
using nnvm::NodeAttrs;
using nnvm::NodeEntry;
using nnvm::Op;

constexpr char kName[] = "_mxop_fused_chain";

// What the passes of a chain share. Input k of `program` is that of the node, and dy comes last.
struct ChainPlan : FusedPlan {
  explicit ChainPlan(const FusedPlan& listed) : FusedPlan(listed) {
    std::vector<Value> values;
    for (int k = 0; k < inputs; ++k) values.push_back(program.Input(k));
    const Value dy = program.Input(inputs);
    std::vector<elementwise::Terms> terms;
    for (const Member& member : members) {
      std::vector<Value> operands;
      for (const int operand : member.operands) operands.push_back(values[operand]);
      terms.push_back(Elementwise::Of(member.attrs()).value().TermsOf(operands.data()));
      values.push_back(terms.back().y);
    }
    y = values.back();
    Differentiate(terms, dy);
    FindSaved();
  }

  void Differentiate(std::vector<elementwise::Terms>& terms, Value dy) {
    using elementwise::Terms;
    std::vector<std::optional<Value>> sums(inputs + members.size());
    sums.back() = dy;
    for (int i = members.size() - 1; i >= 0; --i) {
      const Elementwise member = *Elementwise::Of(members[i].attrs());
      if (member.function->is_step) continue;
      terms[i].dy = sums[inputs + i].value();  // the gate admits no member that gets no gradient
      const elementwise::Gradients own = member.function->backward(terms[i]);
      for (size_t k = 0; k < member.operands.size(); ++k) {
        if (member.operands[k] == &Terms::c) continue;
        const Value term = own[member.operands[k] == &Terms::b];
        std::optional<Value>& sum = sums[members[i].operands[k]];
        sum = sum ? *sum + term : term;
      }
    }
    for (int k = 0; k < inputs; ++k) {
      if (sums[k]) gradients.emplace(k, *sums[k]);
    }
  }

  void FindSaved() {
    std::vector<bool> is_needed(program.instructions.size());
    for (const auto& [input, gradient] : gradients) is_needed[gradient.index] = true;
    program.MarkOperands(is_needed);
    for (int k = 0; k < inputs; ++k) {
      // One that has no gradient may still be what gives the result its shape.
      if (is_needed[k] || !gradients.count(k)) saved.push_back(k);
    }
  }

  Program program;
  Value y;
  // The backward node's outputs, by input. An input that is only a condition, or is only compared,
  // has none.
  std::map<int, Value> gradients;
  std::vector<int> saved;  // the inputs that the backward node has, after dy
};

bool InferShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  const std::vector<Member>& members = PlanOf(attrs).members;
  const std::optional<mxnet::ShapeVector> shapes = InferMembers(PlanOf(attrs), in, out);
  if (!shapes) return false;
  for (size_t i = 0; i < members.size(); ++i) {
    if (members[i].node->op()->name == "where" &&
        (*shapes)[members[i].operands[0]] != (*shapes)[in->size() + i]) {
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
void Adopt(Map& map, const ChainPlan& chain, const std::vector<int>& places) {
  std::vector<Instruction> instructions = chain.program.instructions;
  for (size_t k = 0; k < places.size(); ++k) {
    if (places[k] >= 0) instructions[k] = map.program.instructions[map.Input(places[k]).index];
  }
  map.program.instructions = std::move(instructions);
}

void Forward(Call& call) {
  if (call.Result(0).shape.Size() == 0) return;
  const ChainPlan& chain = PlanOf<ChainPlan>(call.attrs);
  Map map(call, call.Result(0).shape);
  std::vector<int> places(call.input_count);
  std::iota(places.begin(), places.end(), 0);
  Adopt(map, chain, places);
  map.Output(0, chain.y, nullptr, 1, HiddenOf(call.attrs).output);
  map.Run();
}

void Backward(Call& call) {
  const ChainPlan& chain = PlanOf<ChainPlan>(call.attrs);
  TShape shape(0, 0);
  for (size_t k = 0; k < call.requests.size(); ++k) shape = Broadcast(shape, call.Result(k).shape);
  for (int k = 1; k < call.input_count; ++k) shape = Broadcast(shape, call.Input(k).shape);
  call.CheckGradient(shape, mshadow::kFloat32);
  if (shape.Size() == 0) {
    for (size_t k = 0; k < call.requests.size(); ++k) Zeroed(call, k);
    return;
  }
  Map map(call, shape);
  std::vector<int> places(chain.inputs + 1, -1);
  for (size_t i = 0; i < chain.saved.size(); ++i) places[chain.saved[i]] = 1 + i;
  places.back() = 0;
  Adopt(map, chain, places);
  const Hidden hidden = HiddenOf(call.attrs);
  int output = 0;
  for (const auto& [input, gradient] : chain.gradients) {
    map.Output(output++, gradient, nullptr, 1, hidden.gradients[input]);
  }
  map.Run();
}

std::vector<NodeEntry> Gradient(const nnvm::ObjectPtr& node, const std::vector<NodeEntry>& dy) {
  const ChainPlan& chain = PlanOf<ChainPlan>(node->attrs);
  std::vector<NodeEntry> inputs = dy, gradients;
  for (const int k : chain.saved) inputs.push_back(InputsOf(node)[k]);
  const NodeEntry made = BackwardOf(node, inputs);
  for (int k = 0, output = 0; k < chain.inputs; ++k) {
    // MXNet knows a gradient to be zero by this operator, and then skips what lies before it.
    gradients.push_back(chain.gradients.count(k)
                            ? NodeEntry(made.node, output++, 0)
                            : abi::MakeEntry("zeros_like",
                                             made.node->attrs.name + std::to_string(k), {},
                                             {InputsOf(node)[k]}));
  }
  return gradients;
}

void Define(Definition& definition) {
  definition.infer_shape = InferShape, definition.infer_type = InferFloat32;
  definition.forward = Forward, definition.backward = Backward, definition.gradient = Gradient;
  definition.blocked_in_stock = [](const Call&, int) { return true; };  // as each output says
  definition.adjust = [](Op& forward, Op& backward) {
    forward.get_num_inputs = Counter(InputCount);
    backward.get_num_inputs =
        Counter([](auto& of) { return 1 + PlanOf<ChainPlan>(of).saved.size(); });
    backward.get_num_outputs =
        Counter([](auto& of) { return PlanOf<ChainPlan>(of).gradients.size(); });
    for (const Op* op : {&forward, &backward}) {
      abi::SetAttribute<nnvm::FInplaceOption>(*op, "FInplaceOption", [](const NodeAttrs&) {
        return std::vector<std::pair<int, int>>{{0, 0}};
      });
    }
  };
}

const Registrar kChain({.name = kName,
                        .backward = "_backward_mxop_fused_chain",
                        .define = Define,
                        .origin = Origin::kInternal,
                        .traits = {.layouts = Layouts::kAsPlanned},
                        .reported_as = "fused chain"});

}  // namespace

size_t InstructionsOfMember(const NodeAttrs& attrs) {
  Program program;
  const Value input = program.Input(0), operands[] = {input, input, input};
  const Elementwise member = Elementwise::Of(attrs).value();
  elementwise::Terms terms = member.TermsOf(operands);
  terms.dy = input;
  if (member.function->backward) member.function->backward(terms);
  // The gradient of each operand may be added to another.
  return program.instructions.size() - 1 + member.operands.size();
}

NodeEntry FusedChain(const Gathered& gathered) {
  return gathered.As(kName, std::make_shared<ChainPlan>(gathered));
}

}  // namespace mxop
