// The C entry points behind mxop/_patches/rewriting.py. None changes the symbol that it is given.
#include <mxnet/c_api.h>

#include "mxnet/binding/jobs.h"
#include "mxnet/graph/fusion.h"
#include "mxnet/graph/non_affine_norms.h"
#include "mxnet/ops/fused_norms.h"
#include "mxnet/settings.h"

namespace mxop {

// Laid out as in mxop/_patches/rewriting.py.
struct Rewriting {
  bool fuses;
  bool only_predicts;            // as Fuse takes it
  bool constants_may_be_frozen;  // as AddTrackers takes it
  uint32_t constant_count;
  const char** constants;
  // The inputs whose shapes and dtypes are known, as MXSymbolInferShapeEx takes them.
  uint32_t input_count;
  const char** inputs;
  const uint32_t* shape_starts;
  const int* shapes;
  const int* dtypes;
};

namespace {

using nnvm::NodeEntry;
using nnvm::Symbol;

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

// The number of operators in the symbol, or 0 if mxop_rewrite is sure to leave it alone.
extern "C" size_t mxop_count_if_rewritable(const nnvm::Symbol* symbol) {
  const mxop::Graph graph(*symbol);
  const auto& nodes = graph.nodes();
  const bool is_rewritable = std::any_of(nodes.begin(), nodes.end(), mxop::MayNeedTracker) ||
                             (mxop::IsReplaced("fusion") && mxop::HasChainsToFuse(graph));
  const auto is_operator = [](const nnvm::ObjectPtr& node) { return !node->is_variable(); };
  return is_rewritable ? std::count_if(nodes.begin(), nodes.end(), is_operator) : 0;
}

// Sets *result to a new symbol, or to null if there is nothing to change. Returns null, or an
// error.
extern "C" const char* mxop_rewrite(const nnvm::Symbol* symbol, const mxop::Rewriting* how,
                                    nnvm::Symbol** result) {
  return mxop::ErrorOf([&] {
    nnvm::Symbol copy = symbol->Copy();
    bool has_changed = mxop::AddTrackers(
        copy, {how->constants, how->constants + how->constant_count}, how->constants_may_be_frozen);
    if (how->fuses && mxop::IsReplaced("fusion")) {
      const auto infer = [&](const auto& entries) { return mxop::Infer(copy, *how, entries); };
      has_changed |= mxop::Fuse(copy, infer, how->only_predicts);
    }
    *result = has_changed ? new nnvm::Symbol(copy) : nullptr;
  });
}

// The same, for the symbol with stock's operators in the place of those that a rewrite adds.
extern "C" const char* mxop_undo_rewrites(const nnvm::Symbol* symbol, nnvm::Symbol** result) {
  return mxop::ErrorOf([&] {
    nnvm::Symbol copy = symbol->Copy();
    bool has_changed = false;
    mxop::ReplaceNodes(copy, [&](const nnvm::ObjectPtr& node) {
      const bool is_tracker = mxop::OperatorOf(node) == mxop::kTracker;
      if (!is_tracker && !mxop::IsFusedNorm(node->attrs)) return nnvm::NodeEntry();
      has_changed = true;
      return is_tracker ? mxop::InputsOf(node).front() : mxop::Unfused(node);
    });
    *result = has_changed ? new nnvm::Symbol(copy) : nullptr;
  });
}
