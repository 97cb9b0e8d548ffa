// Adds the trackers of ops/statistics_tracker.h.
#include <unordered_set>

#include "mxnet/binding/arguments.h"
#include "mxnet/graph/rewrite.h"
#include "mxnet/ops/moving_statistics.h"
#include "mxnet/ops/statistics_tracker.h"
#include "mxnet/settings.h"

namespace mxop {
namespace {

using nnvm::NodeAttrs;
using nnvm::NodeEntry;
using nnvm::ObjectPtr;

enum NormInput { kData, kGamma, kBeta, kMovingMean, kMovingVar };
constexpr uint32_t kMeanOutput = 1;
constexpr size_t kWeight = 1;  // among the inputs of the layer that reads the norm

bool HasWeight(const ObjectPtr& node) {
  return IsOneOf(OperatorOf(node), {"Convolution", "Deconvolution", "FullyConnected", "RNN"});
}

// The first layers with a weight on each path from the norm along which a gradient comes back.
std::vector<ObjectPtr> LayersThatRead(const Graph& graph, const ObjectPtr& norm) {
  std::vector<ObjectPtr> layers, pending{norm};
  std::unordered_set<ObjectPtr> seen;
  while (!pending.empty()) {
    const ObjectPtr source = pending.back();
    pending.pop_back();
    for (const auto& [node, input] : graph.ReadersOf(source)) {
      if (!node || OperatorOf(node) == "BlockGrad" || (HasWeight(node) && input != 0)) continue;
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

// A tracker would make a sparse weight dense, and stock's Deconvolution ends the process when it
// differentiates a weight that is computed.
bool CanTrack(const ObjectPtr& layer) {
  const NodeAttrs& weight = InputsOf(layer)[kWeight].node->attrs;
  return IsOneOf(Text(weight, "__storage_type__"), {"", "0", "-1"}) &&
         OperatorOf(layer) != "Deconvolution";
}

bool MayNeedTracker(const Graph&, const ObjectPtr& node) {
  const std::string_view op = OperatorOf(node);
  return IsOneOf(op, {"BatchNorm", "_contrib_SyncBatchNorm", "_contrib_BatchNormWithReLU"}) &&
         IsReplaced(op) && TracksNonAffineNorms() && Flag(node->attrs, "fix_gamma", true) &&
         !Flag(node->attrs, "use_global_stats", false);
}

bool AddTrackers(nnvm::Symbol& symbol, const GraphUse& use) {
  const Graph graph(symbol);
  int count = 0;
  for (const ObjectPtr& norm : graph.nodes()) {
    if (!MayNeedTracker(graph, norm)) continue;
    const std::vector<NodeEntry>& inputs = InputsOf(norm);
    // An executor's constants may be frozen, so a layer with a weight before it may be a
    // backbone's.
    if (!inputs[kBeta].node->is_variable() ||
        !use.constants.count(inputs[kBeta].node->attrs.name) ||
        (use.is_executor && !ComesFromOneInput(inputs[kData])) || use.only_predicts()) {
      continue;
    }
    for (const ObjectPtr& layer : LayersThatRead(graph, norm)) {
      if (!CanTrack(layer)) continue;
      NodeEntry& weight = InputsOf(layer)[kWeight];
      weight = MakeEntry(kTracker, kTracker + std::to_string(count++), {},
                         {weight, {norm, kMeanOutput, 0}, inputs[kMovingMean], inputs[kMovingVar]});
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
