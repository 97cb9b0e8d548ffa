// The nodes of a symbol, in an order in which they can run, and what reads each.
#pragma once

#include <nnvm/symbolic.h>

#include <initializer_list>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "mxnet/abi/abi.h"

namespace mxop {

inline std::vector<nnvm::NodeEntry>& InputsOf(const nnvm::ObjectPtr& node) {
  return abi::LinksOf(*node).inputs;
}

// The operator's main name, not an alias. Empty for a variable.
inline std::string_view OperatorOf(const nnvm::ObjectPtr& node) {
  return node->is_variable() ? std::string_view() : node->op()->name;
}

// With the hidden ones.
inline uint32_t OutputCount(const nnvm::NodeAttrs& attrs) {
  return attrs.op->get_num_outputs ? attrs.op->get_num_outputs(attrs) : attrs.op->num_outputs;
}

inline bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// It describes the symbol as it was, so make a new one after a change.
class Graph {
 public:
  explicit Graph(const nnvm::Symbol& symbol);

  struct Reader {
    nnvm::ObjectPtr node;  // null for an output of the graph, and for a mere control dependency
    size_t input;
  };

  const std::vector<nnvm::ObjectPtr>& nodes() const { return nodes_; }

  // Of any of the node's outputs.
  const std::vector<Reader>& ReadersOf(const nnvm::ObjectPtr& node) const {
    return readers_.at(node.get());
  }

 private:
  std::vector<nnvm::ObjectPtr> nodes_;
  std::unordered_map<const nnvm::Node*, std::vector<Reader>> readers_;
};

// Calls `replace` on each node, inputs first. Where it returns an entry that has a node, whatever
// read the node's first output reads that instead.
void ReplaceNodes(nnvm::Symbol& symbol,
                  const std::function<nnvm::NodeEntry(const nnvm::ObjectPtr&)>& replace);

}  // namespace mxop
