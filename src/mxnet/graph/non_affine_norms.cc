#include "mxnet/graph/non_affine_norms.h"

#include <unordered_set>

#include "mxnet/binding/arguments.h"
#include "mxnet/ops/batch_norm.h"
#include "mxnet/ops/moving_statistics.h"
#include "mxnet/settings.h"

namespace mxop {
namespace {

using nnvm::NodeAttrs;
using nnvm::NodeEntry;
using nnvm::ObjectPtr;
using nnvm::Op;

enum NormInput { kData, kGamma, kBeta, kMovingMean, kMovingVar };
constexpr uint32_t kMeanOutput = 1;
constexpr size_t kWeight = 1;  // among the inputs of the layer that reads the norm
constexpr int kTrackerInputs = 4;

// ---- The operator. Its backward pass has the same inputs, with the weight's gradient first.

void CopyFirstInput(Call& call) {
  static const auto& copy = *new StockKernels{
      abi::GetAttribute<mxnet::FCompute>(*Op::Get("_copy"), "FCompute<cpu>"), nullptr};
  call.RunStock(copy, 1);
}

void TrackerBackward(Call& call) {
  UpdateMovingStatistics(call, 1);
  CopyFirstInput(call);
}

// `of_first` is the gradient of the first input. The others have none.
std::vector<NodeEntry> Gradients(NodeEntry of_first) {
  std::vector<NodeEntry> gradients(kTrackerInputs, MakeEntry("_NoGradient", "NoGradient", {}, {}));
  gradients.front() = std::move(of_first);
  return gradients;
}

Op& RegisterCopying(const std::string& name, const Service& service) {
  Op& op = dmlc::Registry<Op>::Get()->__REGISTER_OR_GET__(name);
  op.num_inputs = kTrackerInputs;
  abi::SetAttribute<mxnet::FInferShape>(
      op, "FInferShape", [](const NodeAttrs&, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
        if (mxnet::shape_is_known(in->front())) out->front() = in->front();
        if (mxnet::shape_is_known(out->front())) in->front() = out->front();
        return mxnet::shape_is_known(out->front());
      });
  abi::SetAttribute<nnvm::FInferType>(
      op, "FInferType", [](const NodeAttrs&, std::vector<int>* in, std::vector<int>* out) {
        in->front() = out->front() = in->front() != -1 ? in->front() : out->front();
        return out->front() != -1;
      });
  SetCpuKernel(op, op, service);
  return op;
}

// ---- The rewrite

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

}  // namespace

void RegisterStatisticsTracker() {
  Service service{CopyFirstInput, nullptr};
  service.name = "BatchNorm's tracker";
  const Op& forward = RegisterCopying(kTracker, service);
  service.pass = TrackerBackward;
  service.name += " backward";
  const Op& backward = RegisterCopying(std::string("_backward") + kTracker, service);
  abi::SetAttribute<nnvm::FMutateInputs>(
      backward, "FMutateInputs", [](const NodeAttrs&) { return std::vector<uint32_t>{2, 3}; });
  abi::SetAttribute<nnvm::FGradient>(
      forward, "FGradient", [&backward](const ObjectPtr& node, const std::vector<NodeEntry>& dy) {
        std::vector<NodeEntry> inputs = InputsOf(node);
        inputs.front() = dy.front();
        return Gradients(MakeEntry(backward.name, node->attrs.name + "_backward", {}, inputs));
      });
  abi::SetAttribute<nnvm::FGradient>(
      backward, "FGradient",
      [](const ObjectPtr&, const std::vector<NodeEntry>& dy) { return Gradients(dy.front()); });
}

bool MayNeedTracker(const ObjectPtr& node) {
  const std::string_view op = OperatorOf(node);
  return IsOneOf(op, {"BatchNorm", "_contrib_SyncBatchNorm", "_contrib_BatchNormWithReLU"}) &&
         IsReplaced(op) && TracksNonAffineNorms() && Flag(node->attrs, "fix_gamma", true) &&
         !Flag(node->attrs, "use_global_stats", false);
}

bool AddTrackers(const nnvm::Symbol& symbol, const std::set<std::string>& constants,
                 bool may_be_frozen) {
  const Graph graph(symbol);
  int count = 0;
  for (const ObjectPtr& norm : graph.nodes()) {
    if (!MayNeedTracker(norm)) continue;
    const std::vector<NodeEntry>& inputs = InputsOf(norm);
    if (!inputs[kBeta].node->is_variable() || !constants.count(inputs[kBeta].node->attrs.name) ||
        (may_be_frozen && !ComesFromOneInput(inputs[kData]))) {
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

}  // namespace mxop

// For Gluon's imperative code, where mxop/_patches/non_affine_norms.py adds the trackers.
extern "C" int mxop_tracks_non_affine_norms() { return mxop::TracksNonAffineNorms(); }
