// Makes a normalization and what follows it one operator of fused_norms.h.
#include "mxnet/graph/fused_norms.h"
#include "mxnet/graph/match.h"
#include "mxnet/graph/rewrite.h"
#include "mxnet/ops/elementwise/activation.h"

namespace mxop {
namespace {

using nnvm::NodeEntry;
using nnvm::ObjectPtr;

constexpr size_t kFirstState = 3;  // a normalization's inputs start with data, gamma and beta

bool Is(StockActivation kind, const ObjectPtr& node) {
  return StockActivationOf(node->attrs) == kind;
}

bool IsActivation(const Graph&, const ObjectPtr& node) {
  return bool(StockActivationOf(node->attrs));
}

bool IsRelu(const Graph&, const ObjectPtr& node) {
  return Is(StockActivation::kActivation, node) || Is(StockActivation::kRelu, node);
}

bool IsAddition(const Graph&, const ObjectPtr& node) {
  const std::optional<Elementwise> map = Elementwise::OfAny(node->attrs);
  return map && map->function == &elementwise::kAdd && map->operands.size() == 2;
}

bool IsFusableNorm(const Graph&, const ObjectPtr& node) {
  return TraitsOf(node->attrs).fused_norm && IsReplaced(OperatorOf(node)) &&
         Number(node->attrs, "ndev", 1) == 1;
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
    if (addition ? OperatorOf(addition) == "elemwise_add"
                 : !Is(StockActivation::kPrelu, activation)) {
      return true;
    }
    const std::vector<NodeEntry>& operands = InputsOf(addition ? addition : activation);
    const Gate::Facts &first = gate.Of(operands[0]), &second = gate.Of(operands[1]);
    if (!first.has_shape() || !second.has_shape() || first.dtype != second.dtype) return false;
    if (addition) return first.shape == second.shape;
    return FusedSlopesFit(norm->attrs, first.shape, second.shape);
  }

  std::string Description() const {
    constexpr const char* kKinds[] = {"relu", "relu", "clip", "leaky", "prelu"};
    const std::string& name = norm->op()->name;
    return name.substr(name.rfind('_') + 1) + (addition ? " + add + " : " + ") +
           kKinds[int(*StockActivationOf(activation->attrs))];
  }

  NodeEntry Fused() const {
    const auto is_member = [&](const ObjectPtr& node) {
      return node == norm || node == addition || node == activation;
    };
    return FusedNorm({activation, is_member, false});
  }
};

std::optional<Chain> ChainTo(const Graph& graph, const ObjectPtr& node) {
  if (const auto nodes = Match(graph, kActivated, node)) {
    const ObjectPtr& norm = nodes->front();
    if (Is(StockActivation::kPrelu, node) && OperatorOf(norm) == "GroupNorm") return {};
    return Chain{norm, nullptr, node};
  }
  const auto nodes = Match(graph, kResidual, node);
  return nodes ? std::optional(Chain{(*nodes)[0], (*nodes)[1], node}) : std::nullopt;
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
  return true;
}

}  // namespace

const Rewrite kFuseNorms{EndsAChain, Fuse, Unfused};

}  // namespace mxop
