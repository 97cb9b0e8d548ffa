#include "mxnet/ops/statistics_tracker.h"

#include "mxnet/graph/graph.h"
#include "mxnet/ops/batch_norm.h"
#include "mxnet/ops/moving_statistics.h"

namespace mxop {
namespace {

using nnvm::NodeAttrs;
using nnvm::NodeEntry;
using nnvm::ObjectPtr;
using nnvm::Op;

// The backward pass has the same, with the weight's gradient first.
constexpr int kTrackerInputs = 4;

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

}  // namespace mxop

// For Gluon's imperative code, where mxop/_patches/non_affine_norms.py adds the trackers.
extern "C" int mxop_tracks_non_affine_norms() { return mxop::TracksNonAffineNorms(); }
