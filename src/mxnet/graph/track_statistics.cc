// Adds the trackers of statistics_tracker.h.
#include <unordered_set>

#include "mxnet/binding/arguments.h"
#include "mxnet/binding/traits.h"
#include "mxnet/graph/rewrite.h"
#include "mxnet/graph/statistics_tracker.h"
#include "mxnet/ops/normalization/moving_statistics.h"
#include "mxnet/settings.h"

namespace mxop {
namespace {

using nnvm::NodeEntry;
using nnvm::ObjectPtr;

enum NormInput { kData, kGamma, kBeta, kMovingMean, kMovingVar };
constexpr uint32_t kMeanOutput = 1;
constexpr size_t kWeight = 1;  // among the inputs of the layer that reads the norm

bool HasWeight(const ObjectPtr& node) { return TraitsOf(node->attrs).has_weight; }

// The first layers with a weight on each path from the norm along which a gradient comes back.
std::vector<ObjectPtr> LayersThatRead(const Graph& graph, const Gate& gate, const ObjectPtr& norm) {
  std::vector<ObjectPtr> layers, pending{norm};
  std::unordered_set<ObjectPtr> seen;
  while (!pending.empty()) {
    const ObjectPtr source = pending.back();
    pending.pop_back();
    for (const auto& [node, input] : graph.ReadersOf(source)) {
      if (!gate.PassesGradient({node, input}) || (HasWeight(node) && input != 0)) continue;
      if (seen.insert(node).second) (HasWeight(node) ? layers : pending).push_back(node);
    }
  }
  return layers;
}

bool ComesFromOneInput(const NodeEntry& data) {
  nnvm::Symbol before;
  before.outputs = {data};
  return before.ListInputs(nnvm::Symbol::kAll).size() == 1;
}

// A tracker would make a sparse weight or gradient dense, and stock's Deconvolution ends the
// process when it differentiates a weight that is computed.
bool CanTrack(const Gate& gate, const ObjectPtr& layer) {
  const Gate::Facts& weight = gate.Of(InputsOf(layer)[kWeight]);
  return weight.is_dense() && !weight.may_get_sparse_gradient &&
         OperatorOf(layer) != "Deconvolution";
}

bool MayNeedTracker(const Graph&, const ObjectPtr& node) {
  return TraitsOf(node->attrs).has_moving_statistics && IsReplaced(OperatorOf(node)) &&
         TracksNonAffineNorms() && Flag(node->attrs, "fix_gamma", true) &&
         !Flag(node->attrs, "use_global_stats", false);
}

bool AddTrackers(nnvm::Symbol& symbol, Gate& gate) {
  const Graph graph(symbol);
  int count = 0;
  for (const ObjectPtr& norm : graph.nodes()) {
    if (!MayNeedTracker(graph, norm)) continue;
    const std::vector<NodeEntry>& inputs = InputsOf(norm);
    // An executor's constants may be frozen, so a layer with a weight before it may be a
    // backbone's.
    if (!gate.IsConstant(inputs[kBeta].node) ||
        (gate.use().is_executor && !ComesFromOneInput(inputs[kData])) || gate.OnlyPredicts()) {
      continue;
    }
    for (const ObjectPtr& layer : LayersThatRead(graph, gate, norm)) {
      if (!CanTrack(gate, layer)) continue;
      NodeEntry& weight = InputsOf(layer)[kWeight];
      const NodeEntry tracked =
          abi::MakeEntry(kTracker, kTracker + std::to_string(count++), {},
                         {weight, {norm, kMeanOutput, 0}, inputs[kMovingMean], inputs[kMovingVar]});
      gate.Equate(tracked, std::exchange(weight, tracked));
    }
  }
  return count > 0;
}

NodeEntry WithoutTracker(const ObjectPtr& node) {
  return OperatorOf(node) == kTracker ? InputsOf(node).front() : NodeEntry();
}

}  // namespace

const Rewrite kTrackStatistics{MayNeedTracker, AddTrackers, WithoutTracker};

}  // namespace mxop
