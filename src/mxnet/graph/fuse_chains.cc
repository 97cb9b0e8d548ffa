// Makes elementwise operators that only read each other one operator of ops/fused_chain.h.
#include "mxnet/binding/arguments.h"
#include "mxnet/graph/gather.h"
#include "mxnet/graph/hidden_layouts.h"
#include "mxnet/graph/rewrite.h"
#include "mxnet/ops/elementwise.h"
#include "mxnet/ops/fused_chain.h"
#include "mxnet/ops/fused_layer.h"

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
  return Elementwise::Of(node->attrs) &&
         std::none_of(InputsOf(node).begin(), InputsOf(node).end(), is_users) &&
         abi::LinksOf(*node).control_deps.empty() &&
         !FindArgument(node->attrs, "__force_mirroring__");
}

// Even one operator gains before a convolution, since it can then keep the data's blocks.
bool FeedsConvolution(const Graph& graph, const ObjectPtr& node) {
  const auto& readers = graph.ReadersOf(node);
  return !IsOneOf(OperatorOf(node), {"Activation", "elemwise_add"}) &&
         std::any_of(readers.begin(), readers.end(), [](const auto& reader) {
           return reader.node && IsOneOf(OperatorOf(reader.node), {"Convolution", kFusedLayer});
         });
}

bool MayEndAChain(const Graph& graph, const ObjectPtr& node) {
  const auto may_join = [&](const NodeEntry& input) { return MayJoin(graph, input.node); };
  return MayJoin(graph, node) && IsReplaced("fusion") &&
         (FeedsConvolution(graph, node) ||
          std::any_of(InputsOf(node).begin(), InputsOf(node).end(), may_join));
}

// The nodes that may be fused, with the shape of each one's output.
std::unordered_map<ObjectPtr, mxnet::TShape> Candidates(const Graph& graph, const GraphUse& use) {
  std::vector<ObjectPtr> nodes;
  std::vector<NodeEntry> entries;  // each node's output, and then its inputs
  for (const ObjectPtr& node : graph.nodes()) {
    if (!MayJoin(graph, node)) continue;
    nodes.push_back(node), entries.emplace_back(node, 0, 0);
    entries.insert(entries.end(), InputsOf(node).begin(), InputsOf(node).end());
  }
  const std::vector<ShapeAndDType> found = use.infer(entries);
  std::unordered_map<ObjectPtr, mxnet::TShape> shapes;
  auto next = found.begin();
  for (size_t i = 0; i < nodes.size() && !found.empty(); ++i) {
    const auto own = std::exchange(next, next + 1 + InputsOf(nodes[i]).size());
    const auto suits = [](const ShapeAndDType& each) {
      return each.dtype == mshadow::kFloat32 && each.shape.ndim() >= 1 && each.shape.ndim() <= 5 &&
             *std::min_element(each.shape.begin(), each.shape.end()) > 0;
    };
    if (!std::all_of(own, next, suits) ||
        (OperatorOf(nodes[i]) == "where" && own[1].shape != own->shape))
      continue;
    shapes.emplace(nodes[i], own->shape);
  }
  return shapes;
}

struct Chain {
  ObjectPtr last;
  size_t steps, most_inputs;
};

bool Fuse(nnvm::Symbol& symbol, const GraphUse& use) {
  // Autograd sees inside an inlined graph, and may ask it for gradients of gradients.
  if (use.keeps_every_node || use.is_inlined) return false;
  const Graph graph(symbol);
  const auto& nodes = graph.nodes();
  if (std::none_of(nodes.begin(), nodes.end(),
                   [&](const ObjectPtr& node) { return MayEndAChain(graph, node); }))
    return false;
  const auto shapes = Candidates(graph, use);
  // A node joins the chain that all its readers are in, unless that would broadcast it.
  std::unordered_map<ObjectPtr, std::shared_ptr<Chain>> chain_of;
  const auto find = [&](const ObjectPtr& node) {
    return chain_of.count(node) ? chain_of[node] : nullptr;
  };
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!shapes.count(*node)) continue;
    const auto& readers = graph.ReadersOf(*node);
    const size_t operands = InputsOf(*node).size();
    std::shared_ptr<Chain> chain = find(readers.front().node);
    const bool joins = chain && shapes.at(*node) == shapes.at(chain->last) &&
                       chain->steps < kMostChainSteps &&
                       chain->most_inputs + operands - 1 <= kMostChainInputs &&
                       std::all_of(
                           readers.begin(), readers.end(),
                           [&](const auto& reader) { return find(reader.node) == chain; });
    if (!joins) chain = std::make_shared<Chain>(Chain{*node, 0, 1});
    ++chain->steps, chain->most_inputs += operands - 1;
    chain_of[*node] = chain;
  }
  bool has_changed = false;
  ReplaceNodes(symbol, [&](const ObjectPtr& node) {
    const auto chain = find(node);
    if (!chain || chain->last != node || (chain->steps == 1 && !FeedsConvolution(graph, node)))
      return NodeEntry();
    has_changed = true;
    mxop_count_fused("elementwise chain");
    return Gather(kFusedChain, node, [&](const ObjectPtr& other) { return find(other) == chain; });
  });
  if (has_changed) FindHiddenLayouts(symbol);
  return has_changed;
}

}  // namespace chains

const Rewrite kFuseChains{chains::MayEndAChain, chains::Fuse, nullptr};

}  // namespace mxop
