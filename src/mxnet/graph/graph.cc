#include "mxnet/graph/graph.h"

namespace mxop {

using nnvm::NodeEntry;
using nnvm::ObjectPtr;

// nnvm's own traversal cannot be used (abi.h). An unrolled network is too deep for recursion.
Graph::Graph(const nnvm::Symbol& symbol) {
  std::vector<std::pair<ObjectPtr, size_t>> path;  // each node, and how many links it has followed
  const auto follow = [&](const ObjectPtr& node, Reader reader) {
    const auto [found, is_new] = readers_.try_emplace(node.get());
    found->second.push_back(std::move(reader));
    if (is_new) path.emplace_back(node, 0);
  };
  for (const NodeEntry& output : symbol.outputs) {
    follow(output.node, {});
    while (!path.empty()) {
      const ObjectPtr node = path.back().first;
      const size_t link = path.back().second++;
      const auto& [inputs, control_deps, info] = abi::LinksOf(*node);
      if (link < inputs.size()) {
        follow(inputs[link].node, {node, link});
      } else if (link < inputs.size() + control_deps.size()) {
        follow(control_deps[link - inputs.size()], {});
      } else {
        nodes_.push_back(node);
        path.pop_back();
      }
    }
  }
}

void ReplaceNodes(nnvm::Symbol& symbol, const std::function<NodeEntry(const ObjectPtr&)>& replace) {
  const Graph graph(symbol);
  std::unordered_map<const nnvm::Node*, NodeEntry> replacements;
  const auto redirect = [&](std::vector<NodeEntry>& entries) {
    for (NodeEntry& entry : entries) {
      const auto found = replacements.find(entry.node.get());
      if (found != replacements.end()) entry = found->second;
    }
  };
  for (const ObjectPtr& node : graph.nodes()) {
    redirect(InputsOf(node));
    if (const NodeEntry entry = replace(node); entry.node) replacements.emplace(node.get(), entry);
  }
  redirect(symbol.outputs);
}

}  // namespace mxop
