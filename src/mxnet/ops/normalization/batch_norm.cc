#include "mxnet/ops/normalization/batch_norm.h"

#include <cstring>
#include <map>
#include <mutex>

#include "core/visit.h"
#include "kernels/normalization/batch_norm.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/array_notes.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/sweeps.h"
#include "mxnet/ops/normalization/moving_statistics.h"

namespace mxop {
namespace {

using mxnet::TShape;
using nnvm::NodeAttrs;

enum Input { kData, kGamma, kBeta, kMovingMean, kMovingVar, kInputCount };
enum ForwardOutput { kOut, kMean, kInvstd };
// The inputs of the forward pass follow these.
enum BackwardInput { kDy, kSavedMean, kSavedInvstd, kForwardInputs };

constexpr const char* kInputNames[] = {"data", "gamma", "beta", "moving_mean", "moving_var"};
constexpr const char* kOutputNames[] = {"out", "mean", "var"};
constexpr double kDefaultEps = 1e-3;
constexpr double kDefaultMomentum = 0.9;

int AxisOf(const NodeAttrs& attrs, const TShape& shape) { return Axis(attrs, shape, 1); }

bool InferShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  Epsilon(attrs, kDefaultEps);
  Number(attrs, "momentum", kDefaultMomentum);
  const TShape& shape = in->at(kData);
  if (!mxnet::ndim_is_known(shape)) return false;
  const TShape per_channel(1, shape[AxisOf(attrs, shape)]);
  for (int input = kGamma; input < kInputCount; ++input) {
    AssignFlatShape(attrs, kInputNames[input], &in->at(input), per_channel[0]);
  }
  for (int output : {kOut, kMean, kInvstd}) {
    AssignShape(attrs, kOutputNames[output], &out->at(output),
                output == kOut ? shape : per_channel);
  }
  return true;
}

bool InferType(const NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out) {
  const int dtype = InferDataDType(attrs, in, out);
  if (dtype == -1) return false;
  const int parameter = int(ComputeDType(DType(dtype)));
  for (int input = kGamma; input < kInputCount; ++input) {
    AssignDType(attrs, kInputNames[input], &in->at(input), parameter);
  }
  for (int output : {kMean, kInvstd}) {
    AssignDType(attrs, kOutputNames[output], &out->at(output), parameter);
  }
  return true;
}

// The statistics of one batch on a CPU, until backward passes add them to the moving ones.
class PendingUpdate {
 public:
  // Has the forward pass write its variance here.
  explicit PendingUpdate(BatchNormArgs& forward)
      : channels_(forward.operands.view.channels()), memory_(3 * channels_), args_(forward) {
    forward.variance = args_.variance = memory_.data();
    args_.mean = memory_.data() + channels_;
    args_.invstd = memory_.data() + 2 * channels_;
  }

  void KeepResultsOf(const BatchNormArgs& forward) {
    const size_t bytes = channels_ * SizeOf(ComputeDType(args_.operands.dtype));
    std::memcpy(args_.mean, forward.mean, bytes);
    std::memcpy(args_.invstd, forward.invstd, bytes);
  }

  // Several nodes may ask in one backward pass, each once. So a node that has now asked more often
  // than any other is the first of a new pass.
  void Apply(Call& call, int moving_mean) {
    const std::lock_guard lock(mutex_);
    if (++requests_by_node_[call.attrs.name] <= updates_) return;
    ++updates_;
    args_.moving_mean = call.Modify(moving_mean).data;
    args_.moving_var = call.Modify(moving_mean + 1).data;
    call.Run<BatchNormUpdate>(args_);
  }

 private:
  const int64_t channels_;
  std::vector<double> memory_;  // each third holds one statistic, in the dtype of the parameters
  BatchNormArgs args_;
  std::mutex mutex_;
  std::map<std::string, int> requests_by_node_;
  int updates_ = 0;
};

// What a backward pass needs to know of its forward pass. It is noted on the saved mean, since the
// mode that backward() is called in may be another.
struct Record {
  bool frozen;
  Update update;
  std::shared_ptr<PendingUpdate> pending = {};
};

// Never freed, since the engine's threads outlive static objects.
ArrayNotes<Record>& records = *new ArrayNotes<Record>;

// Leaves the operands unset.
BatchNormArgs SharedArgs(Call& call, int first_input) {
  const bool uses_global_stats = Flag(call.attrs, "use_global_stats", false);
  BatchNormArgs args{};
  args.eps = Epsilon(call.attrs, kDefaultEps);
  args.momentum = Number(call.attrs, "momentum", kDefaultMomentum);
  args.frozen = !call.context.is_train || uses_global_stats;
  args.cudnn = call.on_gpu() && !uses_global_stats && !Flag(call.attrs, "cudnn_off", false);
  args.moving_mean = call.Modify(first_input + kMovingMean).data;
  args.moving_var = call.Modify(first_input + kMovingVar).data;
  args.gamma = Flag(call.attrs, "fix_gamma", true) ? nullptr : call.Read(first_input + kGamma).data;
  return args;
}

void Forward(Call& call, void* variance) {
  BatchNormArgs args = SharedArgs(call, 0);
  args.beta = call.Read(kBeta).data;
  args.mean = call.WriteHidden(kMean).data;
  args.invstd = call.WriteHidden(kInvstd).data;
  // Stock does this under the same condition, and tools that read checkpoints count on it.
  if (!args.gamma && call.Wants(kMean)) args.fixed_gamma = call.Read(kGamma).data;

  args.unbiased = args.cudnn;
  args.operands = OperandsByAxis(call, AxisOf(call.attrs, call.Input(kData).shape), kData, kData);
  args.variance = variance;

  Record record{args.frozen, args.frozen ? Update::kNever : ChooseUpdate(call.attrs, args.cudnn)};
  const bool is_recorded = call.IsRecorded(kMean);
  if (is_recorded && record.update == Update::kBackward && args.uses_batch() && !call.on_gpu()) {
    record.pending = std::make_shared<PendingUpdate>(args);
  }
  if (record.update != Update::kForward) args.momentum = 1;
  call.Run<BatchNormForward>(args);
  if (record.pending) record.pending->KeepResultsOf(args);
  if (is_recorded) records.Write(call.MemoryOfResult(kMean), record);

  const void* used = args.uses_batch() ? args.variance : args.moving_var;
  if (variance && used != variance && !call.on_gpu()) {
    std::memcpy(variance, used,
                args.operands.view.channels() * SizeOf(ComputeDType(args.operands.dtype)));
  }
}

void Backward(Call& call, void* variance) {
  constexpr int kX = kForwardInputs + kData;
  const auto [shape, dtype] = call.Input(kX);
  call.CheckGradient(shape, dtype);
  BatchNormArgs args = SharedArgs(call, kForwardInputs);
  // A forward pass that left no record was stock's.
  const Record of_stock{args.frozen, args.cudnn ? Update::kNever : Update::kBackward};
  const Record record = records.Read(call.AddressOf(kSavedMean)).value_or(of_stock);
  const bool updates = record.update == Update::kBackward && !args.frozen;
  args.frozen = record.frozen;
  args.mean = call.Read(kSavedMean).data;
  args.invstd = call.Read(kSavedInvstd).data;
  args.variance = variance;
  args.dgamma = call.Write(kGamma);
  args.dbeta = call.Write(kBeta);
  args.operands = OperandsByAxis(call, AxisOf(call.attrs, shape), kX, kDy);
  if (updates && record.pending) record.pending->Apply(call, kForwardInputs + kMovingMean);
  if (updates && !record.pending) call.Run<BatchNormUpdate>(args);
  call.Run<BatchNormBackward>(args);
}

// On axis 1, stock makes the cuDNN call that ours would, with fewer launches.
bool Supports(const Call& call, int data) {
  if (!call.on_gpu()) return true;
  const TShape& shape = call.Input(data).shape;
  if (AxisOf(call.attrs, shape) != 1) return true;
  // cuDNN refuses these sizes, or takes 0 / 0 for the variance of a single element.
  const bool is_beyond_cudnn =
      shape[0] > 65'535 || shape.Size() >= (size_t{1} << 31) || shape.Size() <= size_t(shape[1]);
  const bool has_other_timing =
      Flag(call.attrs, "cudnn_off", false) && ChooseUpdate(call.attrs, false) != Update::kBackward;
  return call.is_preferred(is_beyond_cudnn || has_other_timing);
}

}  // namespace

// Stock reshapes any other data, which makes it plain.
bool BatchNormIsBlockedInStock(const Call& call, int data) {
  return call.Input(data).shape.ndim() == 4 && Number(call.attrs, "axis", 1) == 1;
}

void DefineBatchNorm(Definition& definition) {
  definition.infer_shape = InferShape;
  definition.infer_type = InferType;
  definition.forward = BatchNormForwardPass(nullptr);
  definition.backward = BatchNormBackwardPass(nullptr);
  definition.backward_data = kForwardInputs;
  definition.supports = Supports;
  definition.capture = Capture::kOnlyStocks;  // since the host keeps `records`
  definition.blocked_in_stock = BatchNormIsBlockedInStock;
}

Pass BatchNormForwardPass(void* variance) {
  return [=](Call& call) { Forward(call, variance); };
}

Pass BatchNormBackwardPass(void* variance) {
  return [=](Call& call) { Backward(call, variance); };
}

void UpdateMovingStatistics(Call& call, int mean) {
  const std::optional<Record> record = records.Read(call.AddressOf(mean));
  if (record && record->pending && call.context.is_train) record->pending->Apply(call, mean + 1);
}

const Registrar kBatchNorm(
    {.name = "BatchNorm",
     .backward = "_backward_BatchNorm",
     .define = DefineBatchNorm,
     .traits = {.layouts = Layouts::kOfData,
                .layouts_need = "BatchNorm",
                .fused_norm = "_mxop_fused_BatchNorm",
                .has_moving_statistics = true},
     .explicit_name = "mxop_batch_norm",
     .description = "Batch normalization along any axis, like BatchNorm.\n\n"
                    "Computes (data - mean) / sqrt(var + eps) * gamma + beta. In training, mean "
                    "and var are the\n"
                    "batch's, and moving_mean and moving_var are updated. In inference, or with "
                    "use_global_stats,\n"
                    "the moving statistics are used instead."});

}  // namespace mxop
