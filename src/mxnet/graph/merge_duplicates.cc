// MXNet merges operators that have the same arguments and inputs. But it walks the whole graph for
// each, which in an unrolled network can take minutes. This merges the same ones in a single walk,
// so that the rewrites also see the graph that stock would run.
#include <mxnet/op_attr_types.h>

#include "mxnet/graph/rewrite.h"
#include "mxnet/settings.h"

namespace mxop {
namespace {

using nnvm::NodeEntry;
using nnvm::ObjectPtr;

// Stock's rule, but that it also merges some which say that their randomness does not show.
bool MayBeMerged(const ObjectPtr& node) {
  if (InputsOf(node).empty() || !abi::LinksOf(*node).control_deps.empty()) return false;
  const nnvm::Op& op = *node->op();
  const auto ask = abi::GetAttribute<mxnet::FResourceRequest>(op, "FResourceRequest");
  const auto resources = ask ? ask(node->attrs) : std::vector<mxnet::ResourceRequest>();
  return std::all_of(resources.begin(), resources.end(),
                     [](auto each) { return each.type == mxnet::ResourceRequest::kTempSpace; }) &&
         !abi::GetAttribute<mxnet::FResourceRequestEx>(op, "FResourceRequestEx") &&
         !abi::GetAttribute<mxnet::FCreateOpState>(op, "FCreateOpState") &&
         !abi::GetAttribute<nnvm::FMutateInputs>(op, "FMutateInputs");
}

}  // namespace

bool MergeDuplicates(nnvm::Symbol& symbol) {
  if (!IsReplaced("fusion") || !dmlc::GetEnv("MXNET_ELIMINATE_COMMON_EXPR", true)) return false;
  using Inputs = std::vector<std::pair<const nnvm::Node*, uint32_t>>;
  using Arguments = std::map<std::string, std::string>;
  std::map<std::tuple<Inputs, const nnvm::Op*, Arguments>, ObjectPtr> firsts;
  std::unordered_map<ObjectPtr, ObjectPtr> merged;
  const Graph graph(symbol);
  for (const ObjectPtr& node : graph.nodes()) {
    Inputs inputs;
    for (NodeEntry& input : InputsOf(node)) {
      if (const auto found = merged.find(input.node); found != merged.end())
        input.node = found->second;
      inputs.emplace_back(input.node.get(), input.index);
    }
    if (!MayBeMerged(node)) continue;
    const Arguments arguments(node->attrs.dict.begin(), node->attrs.dict.end());
    const ObjectPtr& first =
        firsts.try_emplace({inputs, node->op(), arguments}, node).first->second;
    // An output keeps its name, and its own array.
    const std::vector<Graph::Reader>& readers = graph.ReadersOf(node);
    if (first != node &&
        std::all_of(readers.begin(), readers.end(), [](const auto& each) { return each.node; }))
      merged.emplace(node, first);
  }
  return !merged.empty();
}

}  // namespace mxop
