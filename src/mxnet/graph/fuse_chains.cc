// Makes elementwise operators that only read each other one operator of fused_chain.h.
#include "mxnet/binding/arguments.h"
#include "mxnet/graph/fused_chain.h"
#include "mxnet/graph/fused_layer.h"
#include "mxnet/graph/rewrite.h"

namespace mxop {
namespace chains {

using nnvm::NodeEntry;
using nnvm::ObjectPtr;

// A chain may keep an input for its backward pass that stock's operators would not. So it takes
// none that the user holds, and could overwrite in between.
bool MayJoin(const Graph& graph, const ObjectPtr& node) {
  const auto is_users = [&](const NodeEntry& input) {
    const auto& readers = graph.ReadersOf(input.node);
    return input.node->is_variable() ||
           std::any_of(readers.begin(), readers.end(),
                       [](const auto& reader) { return !reader.node; });
  };
  const std::optional<Elementwise> map = Elementwise::Of(node->attrs);
  return map && (map->function->backward || map->function->is_step) &&
         std::none_of(InputsOf(node).begin(), InputsOf(node).end(), is_users);
}

// Even one operator gains before a convolution, since it can then keep the data's blocks.
bool FeedsConvolution(const Graph& graph, const ObjectPtr& node) {
  const auto& readers = graph.ReadersOf(node);
  return TraitsOf(node->attrs).layouts != Layouts::kPassesOn &&
         std::any_of(readers.begin(), readers.end(), [](const auto& reader) {
           return reader.node &&
                  IsOneOf(OperatorOf(reader.node), {"Convolution", "Deconvolution", kFusedLayer});
         });
}

bool MayEndAChain(const Graph& graph, const ObjectPtr& node) {
  const auto may_join = [&](const NodeEntry& input) { return MayJoin(graph, input.node); };
  return MayJoin(graph, node) && IsReplaced("fusion") &&
         (FeedsConvolution(graph, node) ||
          std::any_of(InputsOf(node).begin(), InputsOf(node).end(), may_join));
}

bool IsCandidate(const Graph& graph, const Gate& gate, const ObjectPtr& node) {
  if (!MayJoin(graph, node) || !gate.Admits(node) || !gate.IsAllFloat32(node)) return false;
  const mxnet::TShape& shape = gate.Of({node, 0, 0}).shape;
  return shape.ndim() <= kMostChainRank &&
         (OperatorOf(node) != "where" || gate.Of(InputsOf(node)[0]).shape == shape);
}

struct Chain {
  ObjectPtr last;
  size_t members = 0, most_inputs = 1, instructions = 0;

  Chain With(const ObjectPtr& node) const {
    return {last, members + 1, most_inputs + InputsOf(node).size() - 1,
            instructions + InstructionsOfMember(node->attrs)};
  }

  bool IsWithinLimits() const {
    return members <= kMostChainMembers && most_inputs <= kMostChainInputs &&
           instructions <= kMostInstructionsOfMembers;
  }
};

bool Fuse(nnvm::Symbol& symbol, Gate& gate) {
  // Autograd sees inside an inlined graph, and may ask it for gradients of gradients.
  if (gate.use().is_inlined) return false;
  const Graph graph(symbol);
  const auto& nodes = graph.nodes();
  const auto shape_of = [&](const ObjectPtr& node) { return gate.Of({node, 0, 0}).shape; };
  // A node joins the chain that all its readers are in, unless that would broadcast it.
  std::unordered_map<ObjectPtr, std::shared_ptr<Chain>> chain_of;
  const auto find = [&](const ObjectPtr& node) {
    return chain_of.count(node) ? chain_of[node] : nullptr;
  };
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!IsCandidate(graph, gate, *node)) continue;
    const auto& readers = graph.ReadersOf(*node);
    std::shared_ptr<Chain> chain = find(readers.front().node);
    const bool joins = chain && shape_of(*node) == shape_of(chain->last) &&
                       chain->With(*node).IsWithinLimits() &&
                       std::all_of(readers.begin(), readers.end(),
                                   [&](const auto& reader) { return find(reader.node) == chain; });
    if (!joins) chain = std::make_shared<Chain>(Chain{*node});
    *chain = chain->With(*node);
    chain_of[*node] = chain;
  }
  bool has_changed = false;
  gate.Replace(symbol, [&](const ObjectPtr& node) {
    const auto chain = find(node);
    if (!chain || chain->last != node || (chain->members == 1 && !FeedsConvolution(graph, node)))
      return NodeEntry();
    has_changed = true;
    mxop_count_fused("elementwise chain");
    return FusedChain({node, [&](const ObjectPtr& other) { return find(other) == chain; }});
  });
  return has_changed;
}

}  // namespace chains

const Rewrite kFuseChains{chains::MayEndAChain, chains::Fuse, nullptr};

}  // namespace mxop
