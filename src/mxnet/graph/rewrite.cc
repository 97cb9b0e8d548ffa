// The C entry points behind mxop/_patches/rewriting.py. None changes the symbol that it is given.
#include "mxnet/graph/rewrite.h"

#include <mxnet/c_api.h>

#include "mxnet/binding/jobs.h"

namespace mxop {

// Laid out as in mxop/_patches/rewriting.py.
struct Rewriting {
  // As in GraphUse.
  bool is_executor;
  bool keeps_every_node;
  bool is_inlined;
  bool only_predicts;
  uint32_t constant_count;
  const char** constants;
  // The inputs whose shapes and dtypes are known, as MXSymbolInferShapeEx takes them.
  uint32_t input_count;
  const char** inputs;
  const uint32_t* shape_starts;
  const int* shapes;
  const int* dtypes;
  bool depends_on_mode;  // a result: whether any rewrite looked at only_predicts
};

namespace {

using nnvm::NodeEntry;
using nnvm::Symbol;

// In the order in which they run.
const Rewrite* const kRewrites[] = {&kTrackStatistics, &kFuseLayers, &kFuseNorms, &kFuseChains};

std::vector<ShapeAndDType> Infer(const Symbol& symbol, const Rewriting& given,
                                 const std::vector<NodeEntry>& entries) {
  Symbol probe;  // with the symbol's outputs too, so that it has all of its inputs
  probe.outputs = entries;
  probe.outputs.insert(probe.outputs.end(), symbol.outputs.begin(), symbol.outputs.end());
  // Each of these is for the arguments, the outputs and the auxiliary states.
  uint32_t counts[3];
  const int *ranks[3], **shapes[3], *dtypes[3];
  int is_complete;
  if (MXSymbolInferShapePartialEx(&probe, given.input_count, given.inputs, given.shape_starts,
                                  given.shapes, &counts[0], &ranks[0], &shapes[0], &counts[1],
                                  &ranks[1], &shapes[1], &counts[2], &ranks[2], &shapes[2],
                                  &is_complete) != 0 ||
      MXSymbolInferTypePartial(&probe, given.input_count, given.inputs, given.dtypes, &counts[0],
                               &dtypes[0], &counts[1], &dtypes[1], &counts[2], &dtypes[2],
                               &is_complete) != 0) {
    return {};  // the user's own graph will say what is wrong
  }
  std::vector<ShapeAndDType> found;
  for (size_t i = 0; i < entries.size(); ++i) {
    const int* shape = shapes[1][i];
    found.push_back({mxnet::TShape(shape, shape + std::max(ranks[1][i], 0)), dtypes[1][i]});
  }
  return found;
}

}  // namespace
}  // namespace mxop

// For a test of Python's copy.
extern "C" const size_t mxop_size_of_rewriting = sizeof(mxop::Rewriting);

// The number of operators in the symbol, or 0 if mxop_rewrite is sure to leave it alone.
extern "C" size_t mxop_count_if_rewritable(const nnvm::Symbol* symbol) {
  const mxop::Graph graph(*symbol);
  const auto& nodes = graph.nodes();
  bool is_rewritable = false;
  for (const mxop::Rewrite* rewrite : mxop::kRewrites) {
    for (const auto& node : nodes) is_rewritable = is_rewritable || rewrite->may_apply(graph, node);
  }
  const auto is_operator = [](const nnvm::ObjectPtr& node) { return !node->is_variable(); };
  return is_rewritable ? std::count_if(nodes.begin(), nodes.end(), is_operator) : 0;
}

// Sets *result to a new symbol, or to null if there is nothing to change. Returns null, or an
// error.
extern "C" const char* mxop_rewrite(const nnvm::Symbol* symbol, mxop::Rewriting* how,
                                    nnvm::Symbol** result) {
  return mxop::ErrorOf([&] {
    nnvm::Symbol copy = symbol->Copy();
    const mxop::GraphUse use{how->is_executor,
                             how->keeps_every_node,
                             how->is_inlined,
                             {how->constants, how->constants + how->constant_count},
                             [&] { return how->depends_on_mode = true, how->only_predicts; },
                             [&](const auto& entries) { return mxop::Infer(copy, *how, entries); }};
    bool has_changed = false;
    for (const mxop::Rewrite* rewrite : mxop::kRewrites) has_changed |= rewrite->apply(copy, use);
    *result = has_changed ? new nnvm::Symbol(copy) : nullptr;
  });
}

// The same, for the symbol with stock's operators in the place of those that a rewrite adds.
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
