#include "mxnet/graph/plan.h"

#include <sstream>

namespace mxop {

using mxnet::TShape;
using nnvm::NodeAttrs;
using nnvm::NodeEntry;
using nnvm::ObjectPtr;

namespace {

constexpr char kIdentity[] = "plan";

// Without the attributes that users add, such as lr_mult.
abi::Arguments OwnArguments(const ObjectPtr& node) {
  abi::Arguments own;
  for (const auto& argument : node->op()->arguments) {
    if (const auto* text = FindArgument(node->attrs, argument.name)) own[argument.name] = *text;
  }
  return own;
}

}  // namespace

const Planned* FindPlanned(const NodeAttrs& attrs) {
  const dmlc::any& parsed = abi::ParsedOf(attrs);
  return parsed.type() == typeid(Planned) ? &dmlc::unsafe_get<Planned>(parsed) : nullptr;
}

void SetPlanned(NodeAttrs& attrs, const Planned& planned) {
  // MXNet merges nodes with the same inputs and the same arguments, so one argument tells plans
  // apart. Nothing reads it.
  std::ostringstream identity;
  identity << planned.hidden.output << ' ' << planned.hidden.gradients.to_ulong();
  for (const Member& member : planned.plan->members) {
    identity << "; " << member.node->op()->name;
    for (const int operand : member.operands) identity << ' ' << operand;
    for (const auto& [name, text] : member.attrs().dict) identity << ' ' << name << '=' << text;
  }
  for (auto& [name, text] : attrs.dict) {
    if (name == kIdentity) text = identity.str();
  }
  abi::ParsedOf(attrs) = planned;
}

// Operands are visited as MXNet visits them, so the symbol's inputs keep their order.
Gathered::Gathered(const ObjectPtr& last, const std::function<bool(const ObjectPtr&)>& is_member,
                   bool merges_inputs)
    : name(last->attrs.name) {
  // Until the inputs have been counted, member i is the value ~i.
  std::unordered_map<ObjectPtr, int> values;
  const std::function<int(const NodeEntry&)> value_of = [&](const NodeEntry& entry) -> int {
    if (!is_member(entry.node)) {
      const auto is_same = [&](const NodeEntry& other) {
        return merges_inputs && other.node == entry.node && other.index == entry.index;
      };
      const size_t index = std::find_if(entries.begin(), entries.end(), is_same) - entries.begin();
      if (index == entries.size()) entries.push_back(entry);
      return index;
    }
    if (values.count(entry.node)) return values[entry.node];
    Member member{
        abi::MakeNode(*entry.node->op(), entry.node->attrs.name, OwnArguments(entry.node)), {}};
    for (const NodeEntry& input : InputsOf(entry.node)) member.operands.push_back(value_of(input));
    members.push_back(member);
    return values[entry.node] = ~(members.size() - 1);
  };
  value_of({last, 0, 0});
  inputs = entries.size();
  for (Member& member : members) {
    for (int& operand : member.operands) operand = operand < 0 ? inputs + ~operand : operand;
  }
}

NodeEntry Gathered::As(const std::string& op, std::shared_ptr<const FusedPlan> plan,
                       abi::Arguments arguments) const {
  arguments[kIdentity] = "";
  const NodeEntry fused = abi::MakeEntry(op, name, arguments, entries);
  SetPlanned(fused.node->attrs, {plan});
  return fused;
}

NodeEntry Unfused(const ObjectPtr& fused) {
  if (!FindPlanned(fused->attrs)) return {};
  std::vector<NodeEntry> values = InputsOf(fused);
  for (const Member& member : PlanOf(fused->attrs).members) {
    std::vector<NodeEntry> inputs;
    for (const int operand : member.operands) inputs.push_back(values[operand]);
    const std::string& op = member.node->op()->name;
    values.push_back(
        abi::MakeEntry(op, fused->attrs.name + "_" + op, abi::ArgumentsOf(member.attrs()), inputs));
  }
  values.back().node->attrs.name = fused->attrs.name;
  return values.back();
}

NodeEntry BackwardOf(const ObjectPtr& fused, std::vector<NodeEntry> inputs) {
  const NodeEntry made =
      abi::MakeEntry("_backward" + fused->op()->name, fused->attrs.name + "_backward",
                     abi::ArgumentsOf(fused->attrs), std::move(inputs));
  abi::ParsedOf(made.node->attrs) = abi::ParsedOf(fused->attrs);
  abi::LinksOf(*made.node).control_deps = {fused};
  return made;
}

std::optional<mxnet::ShapeVector> InferMembers(const FusedPlan& plan, mxnet::ShapeVector* in,
                                               mxnet::ShapeVector* out) {
  const std::vector<Member>& members = plan.members;
  mxnet::ShapeVector shapes = *in;
  shapes.resize(in->size() + members.size());
  shapes.back() = out->front();
  const auto infer = [&](size_t i) {
    const NodeAttrs& own = members[i].node->attrs;
    mxnet::ShapeVector operands, results{shapes[in->size() + i]};
    results.resize(OutputCount(own));
    for (const int operand : members[i].operands) operands.push_back(shapes[operand]);
    abi::GetAttribute<mxnet::FInferShape>(*own.op, "FInferShape")(own, &operands, &results);
    for (size_t k = 0; k < operands.size(); ++k) shapes[members[i].operands[k]] = operands[k];
    shapes[in->size() + i] = results.front();
  };
  const auto are_known = [&] {
    const auto is_known = [](const TShape& shape) { return mxnet::shape_is_known(shape); };
    return std::all_of(shapes.begin(), shapes.end(), is_known);
  };
  for (size_t i = 0; i < members.size(); ++i) infer(i);
  for (size_t i = members.size(); i-- > 0 && !are_known();) infer(i);
  std::copy_n(shapes.begin(), in->size(), in->begin());
  out->front() = shapes.back();
  return are_known() ? std::optional(shapes) : std::nullopt;
}

bool InferFloat32(const NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out) {
  for (int& dtype : *in) AssignDType(attrs, "each input", &dtype, mshadow::kFloat32);
  AssignDType(attrs, "out", &out->front(), mshadow::kFloat32);
  return true;
}

}  // namespace mxop
