#include "mxnet/graph/statistics_tracker.h"

#include "mxnet/binding/registry.h"
#include "mxnet/graph/graph.h"
#include "mxnet/ops/normalization/batch_norm.h"
#include "mxnet/ops/normalization/moving_statistics.h"

namespace mxop {
namespace {

using nnvm::NodeAttrs;
using nnvm::NodeEntry;
using nnvm::ObjectPtr;
using nnvm::Op;

// The backward pass has the same, with the weight's gradient first.
constexpr int kTrackerInputs = 4;
constexpr char kBackward[] = "_backward_mxop_track_statistics";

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
  std::vector<NodeEntry> gradients(kTrackerInputs,
                                   abi::MakeEntry("_NoGradient", "NoGradient", {}, {}));
  gradients.front() = std::move(of_first);
  return gradients;
}

void DefineAsCopy(Definition& definition) {
  definition.infer_shape = [](const NodeAttrs&, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
    if (mxnet::shape_is_known(in->front())) out->front() = in->front();
    if (mxnet::shape_is_known(out->front())) in->front() = out->front();
    return mxnet::shape_is_known(out->front());
  };
  definition.infer_type = [](const NodeAttrs&, std::vector<int>* in, std::vector<int>* out) {
    in->front() = out->front() = in->front() != -1 ? in->front() : out->front();
    return out->front() != -1;
  };
}

void DefineForward(Definition& definition) {
  DefineAsCopy(definition);
  definition.forward = CopyFirstInput;
  definition.gradient = [](const ObjectPtr& node, const std::vector<NodeEntry>& dy) {
    std::vector<NodeEntry> inputs = InputsOf(node);
    inputs.front() = dy.front();
    return Gradients(abi::MakeEntry(kBackward, node->attrs.name + "_backward", {}, inputs));
  };
  definition.adjust = [](Op& op, Op&) { op.num_inputs = kTrackerInputs; };
}

// To MXNet it is a forward operator, so it can be differentiated again.
void DefineBackward(Definition& definition) {
  DefineAsCopy(definition);
  definition.forward = TrackerBackward;
  definition.gradient = [](const ObjectPtr&, const auto& dy) { return Gradients(dy.front()); };
  definition.adjust = [](Op& op, Op&) {
    op.num_inputs = kTrackerInputs;
    abi::SetAttribute<nnvm::FMutateInputs>(
        op, "FMutateInputs", [](const NodeAttrs&) { return std::vector<uint32_t>{2, 3}; });
  };
}

const Registrar kForwardPass({.name = kTracker,
                              .define = DefineForward,
                              .origin = Origin::kInternal,
                              .reported_as = "BatchNorm's tracker"});
const Registrar kBackwardPass({.name = kBackward,
                               .define = DefineBackward,
                               .origin = Origin::kInternal,
                               .reported_as = "BatchNorm's tracker backward"});

}  // namespace
}  // namespace mxop

// For Gluon's imperative code, where mxop/_patches/non_affine_norms.py adds the trackers.
extern "C" int mxop_tracks_non_affine_norms() { return mxop::TracksNonAffineNorms(); }
