// The C entry points behind mxop/_patches/rewriting.py. None changes the symbol that it is given.
#include "mxnet/graph/rewrite.h"

#include "mxnet/binding/jobs.h"

namespace mxop {
namespace {

// In the order in which they run.
const Rewrite* const kRewrites[] = {&kTrackStatistics, &kUnjoinParameters, &kFuseLayers,
                                    &kFuseNorms,       &kFuseChains,       &kHideLayouts};

bool MayApply(const Rewrite& rewrite, const Graph& graph) {
  return std::any_of(graph.nodes().begin(), graph.nodes().end(),
                     [&](const nnvm::ObjectPtr& node) { return rewrite.may_apply(graph, node); });
}

bool ApplyRewrites(nnvm::Symbol& symbol, GraphUse& use) {
  const auto list_inputs = [&] {
    return std::pair(symbol.ListInputs(nnvm::Symbol::kAll),
                     symbol.ListInputs(nnvm::Symbol::kAuxiliaryStates));
  };
  const auto inputs = list_inputs();
  bool has_changed = !use.keeps_every_node && MergeDuplicates(symbol);
  Gate gate(symbol, use);
  for (const Rewrite* rewrite : kRewrites) {
    if (MayApply(*rewrite, Graph(symbol))) has_changed |= rewrite->apply(symbol, gate);
  }
  // Arrays are bound by their order.
  if (list_inputs() != inputs) throw std::runtime_error("a rewrite has changed the inputs");
  return has_changed;
}

}  // namespace
}  // namespace mxop

// For a test of Python's copy.
extern "C" const size_t mxop_size_of_graph_use = sizeof(mxop::GraphUse);

// The number of operators in the symbol, or 0 if mxop_rewrite is sure to leave it alone.
extern "C" size_t mxop_count_if_rewritable(const nnvm::Symbol* symbol) {
  const mxop::Graph graph(*symbol);
  const auto& nodes = graph.nodes();
  bool is_rewritable = false;
  for (const mxop::Rewrite* rewrite : mxop::kRewrites) {
    is_rewritable = is_rewritable || mxop::MayApply(*rewrite, graph);
  }
  const auto is_operator = [](const nnvm::ObjectPtr& node) { return !node->is_variable(); };
  return is_rewritable ? std::count_if(nodes.begin(), nodes.end(), is_operator) : 0;
}

// Sets *result to a new symbol, or to null if there is nothing to change. Returns null, or an
// error.
extern "C" const char* mxop_rewrite(const nnvm::Symbol* symbol, mxop::GraphUse* use,
                                    nnvm::Symbol** result) {
  return mxop::ErrorOf([&] {
    nnvm::Symbol copy = symbol->Copy();
    *result = mxop::ApplyRewrites(copy, *use) ? new nnvm::Symbol(copy) : nullptr;
  });
}

extern "C" int mxop_accepts_inputs(const nnvm::Symbol* symbol, const mxop::GraphInputs* inputs) {
  return mxop::AcceptsInputs(*symbol, *inputs);
}

// As mxop_rewrite, for the symbol with stock's operators in the place of those that a rewrite adds.
extern "C" const char* mxop_undo_rewrites(const nnvm::Symbol* symbol, nnvm::Symbol** result) {
  return mxop::ErrorOf([&] {
    nnvm::Symbol copy = symbol->Copy();
    bool has_changed = false;
    mxop::ReplaceNodes(copy, [&](const nnvm::ObjectPtr& node) {
      for (const mxop::Rewrite* rewrite : mxop::kRewrites) {
        if (!rewrite->undo) continue;
        if (const auto entry = rewrite->undo(node); entry.node) return has_changed = true, entry;
      }
      return nnvm::NodeEntry();
    });
    *result = has_changed ? new nnvm::Symbol(copy) : nullptr;
  });
}
