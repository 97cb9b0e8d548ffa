// Finds chains of nodes that can become one, because each is read only by the next.
#pragma once

#include <array>
#include <optional>

#include "mxnet/graph/graph.h"

namespace mxop {

// Whether the entry is a node's first output, and nothing else reads any.
inline bool IsPrivate(const Graph& graph, const nnvm::NodeEntry& entry) {
  return entry.index == 0 && graph.ReadersOf(entry.node).size() == 1;
}

// One node of a pattern. It reads the node before it through its first input.
struct Link {
  bool (*accepts)(const Graph& graph, const nnvm::ObjectPtr& node);
  // Or through its second. That is tried first, as its data is the more likely to be in cache.
  bool is_commutative = false;
};

// The nodes that fit the pattern and end with `last`, in the order in which they run.
template <size_t kLength>
std::optional<std::array<nnvm::ObjectPtr, kLength>> Match(const Graph& graph,
                                                          const Link (&pattern)[kLength],
                                                          const nnvm::ObjectPtr& last,
                                                          size_t index = kLength - 1) {
  if (!pattern[index].accepts(graph, last)) return {};
  if (index == 0) return {{last}};
  for (int input = pattern[index].is_commutative; input >= 0; --input) {
    const nnvm::NodeEntry& before = InputsOf(last)[input];
    if (!IsPrivate(graph, before)) continue;
    if (auto nodes = Match(graph, pattern, before.node, index - 1)) {
      (*nodes)[index] = last;
      return nodes;
    }
  }
  return {};
}

}  // namespace mxop
