// Makes a normalization and what follows it one operator of ops/fused_norms.h.
#include "mxnet/binding/arguments.h"
#include "mxnet/graph/hidden_layouts.h"
#include "mxnet/graph/match.h"
#include "mxnet/graph/rewrite.h"
#include "mxnet/ops/fused_norms.h"
#include "mxnet/settings.h"
#include "mxnet/usage.h"

namespace mxop {
namespace {

using nnvm::NodeEntry;
using nnvm::ObjectPtr;

constexpr std::string_view kSyncBatchNorm = "_contrib_SyncBatchNorm";
constexpr size_t kFirstState = 3;  // a normalization's inputs start with data, gamma and beta

// The `activation` argument that stands for this node, or "" if there is none.
std::string ActivationOf(const ObjectPtr& node) {
  const std::string_view op = OperatorOf(node), act_type = Text(node->attrs, "act_type");
  if (op == "relu" || op == "_npx_relu") return "relu";
  if (op == "Activation") return act_type == "relu" ? "Activation" : "";
  if (!IsOneOf(op, {"clip", "LeakyReLU"}) || !IsReplaced(op)) return "";
  if (op == "clip") return "clip";
  return act_type == "prelu" ? "prelu" : IsOneOf(act_type, {"", "leaky"}) ? "leaky" : "";
}

bool IsActivation(const Graph&, const ObjectPtr& node) { return !ActivationOf(node).empty(); }

bool IsRelu(const Graph&, const ObjectPtr& node) {
  return IsOneOf(ActivationOf(node), {"Activation", "relu"});
}

bool IsAddition(const Graph&, const ObjectPtr& node) {
  return IsOneOf(OperatorOf(node), {"elemwise_add", "broadcast_add", "_npi_add"});
}

bool IsFusableNorm(const Graph&, const ObjectPtr& node) {
  const std::string_view op = OperatorOf(node);
  return IsOneOf(op, {"BatchNorm", kSyncBatchNorm, "InstanceNorm", "GroupNorm"}) &&
         IsReplaced(op) && Number(node->attrs, "ndev", 1) == 1;
}

// Fused with an addition, a normalization moves past the other term. The order of a layer's updates
// must not change, so no other node may share its statistics.
bool IsMovableNorm(const Graph& graph, const ObjectPtr& node) {
  const auto is_private = [&](const NodeEntry& state) { return IsPrivate(graph, state); };
  return IsFusableNorm(graph, node) &&
         std::all_of(InputsOf(node).begin() + kFirstState, InputsOf(node).end(), is_private);
}

constexpr Link kActivated[] = {{IsFusableNorm}, {IsActivation}};
constexpr Link kResidual[] = {{IsMovableNorm}, {IsAddition, true}, {IsRelu}};

// The nodes that become one.
struct Chain {
  ObjectPtr norm;
  ObjectPtr addition;  // or null
  ObjectPtr activation;

  bool IsAdmitted(const Gate& gate) const {
    if (!gate.Admits(norm) || !gate.Admits(activation) || (addition && !gate.Admits(addition))) {
      return false;
    }
    // The addition or the slopes may broadcast in a way that the fused operator does not.
    if (addition ? OperatorOf(addition) == "elemwise_add" : ActivationOf(activation) != "prelu") {
      return true;
    }
    const std::vector<NodeEntry>& operands = InputsOf(addition ? addition : activation);
    const Gate::Facts &first = gate.Of(operands[0]), &second = gate.Of(operands[1]);
    if (!first.has_shape() || !second.has_shape() || first.dtype != second.dtype) return false;
    if (addition) return first.shape == second.shape;
    return FusedSlopesFit(norm->attrs, first.shape, second.shape);
  }

  std::string Description() const {
    const std::string kind = ActivationOf(activation);
    return (OperatorOf(norm) == kSyncBatchNorm ? "SyncBatchNorm" : norm->op()->name) +
           (addition ? " + add + " : " + ") + (kind == "Activation" ? "relu" : kind);
  }

  NodeEntry Fused() const {
    abi::Arguments arguments = abi::ArgumentsOf(activation->attrs);
    arguments.merge(abi::ArgumentsOf(norm->attrs));
    arguments["norm"] = norm->op()->name;
    arguments["activation"] = ActivationOf(activation);
    for (const char* name : kLayoutArguments) arguments[name] = "0";
    std::vector<NodeEntry> inputs = InputsOf(norm);
    inputs.insert(inputs.end(), InputsOf(activation).begin() + 1, InputsOf(activation).end());
    if (addition) {
      const bool norm_is_first = InputsOf(addition)[0].node == norm;
      inputs.insert(norm_is_first ? inputs.end() : inputs.begin(),
                    InputsOf(addition)[norm_is_first]);
      arguments["addition"] = addition->op()->name;
      arguments["extra"] = norm_is_first ? "last" : "first";
    }
    const std::string name = OperatorOf(norm) == kSyncBatchNorm ? "BatchNorm" : norm->op()->name;
    return MakeEntry(kFusedPrefix + name, activation->attrs.name, arguments, inputs);
  }
};

std::optional<Chain> ChainTo(const Graph& graph, const ObjectPtr& node) {
  if (const auto nodes = Match(graph, kActivated, node)) {
    const ObjectPtr& norm = nodes->front();
    if (ActivationOf(node) == "prelu" && OperatorOf(norm) == "GroupNorm") return {};
    return Chain{norm, nullptr, node};
  }
  const auto nodes = Match(graph, kResidual, node);
  return nodes ? std::optional(Chain{(*nodes)[0], (*nodes)[1], node}) : std::nullopt;
}

// The node's arguments that this operator takes.
abi::Arguments ArgumentsFor(const std::string& op, const ObjectPtr& node) {
  abi::Arguments own;
  for (const auto& argument : nnvm::Op::Get(op)->arguments) {
    if (const auto* text = FindArgument(node->attrs, argument.name)) own[argument.name] = *text;
  }
  return own;
}

bool EndsAChain(const Graph& graph, const ObjectPtr& node) {
  return ChainTo(graph, node) && IsReplaced("fusion");
}

bool Fuse(nnvm::Symbol& symbol, Gate& gate) {
  const Graph graph(symbol);
  std::unordered_map<ObjectPtr, Chain> by_last_node;
  for (const ObjectPtr& node : graph.nodes()) {
    const std::optional<Chain> chain = ChainTo(graph, node);
    if (chain && chain->IsAdmitted(gate)) by_last_node.emplace(node, *chain);
  }
  if (by_last_node.empty()) return false;

  gate.Replace(symbol, [&](const ObjectPtr& node) {
    const auto chain = by_last_node.find(node);
    if (chain == by_last_node.end()) return NodeEntry();
    mxop_count_fused(chain->second.Description().c_str());
    return chain->second.Fused();
  });
  FindHiddenLayouts(symbol);
  return true;
}

NodeEntry Unfused(const ObjectPtr& fused) {
  if (!IsFusedNorm(fused->attrs)) return {};
  const auto make = [&](const std::string_view& op, std::vector<NodeEntry> inputs) {
    const std::string name(op);
    return MakeEntry(name, fused->attrs.name + "_" + name, ArgumentsFor(name, fused), inputs);
  };
  const std::string_view activation = Text(fused->attrs, "activation");
  const std::string_view addition = Text(fused->attrs, "addition");
  const bool extra_is_first = Text(fused->attrs, "extra") == "first";
  std::vector<NodeEntry> inputs = InputsOf(fused), operands;
  if (!addition.empty() || activation == "prelu") {
    const auto extra = extra_is_first ? inputs.begin() : inputs.end() - 1;
    operands.push_back(*extra);
    inputs.erase(extra);
  }
  operands.insert(operands.begin() + extra_is_first, make(Text(fused->attrs, "norm"), inputs));
  if (!addition.empty()) operands = {make(addition, operands)};
  const NodeEntry last =
      make(IsOneOf(activation, {"leaky", "prelu"}) ? "LeakyReLU" : activation, operands);
  last.node->attrs.name = fused->attrs.name;
  return last;
}

}  // namespace

const Rewrite kFuseNorms{EndsAChain, Fuse, Unfused};

}  // namespace mxop
