#include "mxnet/batch_norm.h"

#include <cstring>

#include "core/visit.h"
#include "mxnet/arguments.h"
#include "mxnet/array_notes.h"
#include "mxnet/moving_statistics.h"
#include "mxnet/registry.h"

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

// What a backward pass needs to know of its forward pass. It is noted on the saved mean, since the
// mode that backward() is called in may be another.
struct Record {
  bool frozen;
  Update update;
  std::shared_ptr<double[]> variance = {};  // in the dtype of the statistics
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
  args.moving_mean = call.State(first_input + kMovingMean);
  args.moving_var = call.State(first_input + kMovingVar);
  args.gamma = Flag(call.attrs, "fix_gamma", true) ? nullptr : call.Parameter(first_input + kGamma);
  return args;
}

void Forward(Call& call, void* variance) {
  BatchNormArgs args = SharedArgs(call, 0);
  args.beta = call.Parameter(kBeta);
  args.mean = call.HiddenOutput(kMean);
  args.invstd = call.HiddenOutput(kInvstd);
  // Stock does this under the same condition, and tools that read checkpoints count on it.
  if (!args.gamma && call.Wants(kMean)) args.fixed_gamma = call.Parameter(kGamma);

  const BatchNormPass pass{call.attrs,
                           call.context,
                           call.on_gpu(),
                           args.cudnn,
                           call.Wants(kMean) && call.Wants(kInvstd),
                           args.gamma ? call.AddressOf(kGamma) : nullptr,
                           call.AddressOf(kBeta)};
  const Update update = ChooseUpdate(pass, !args.frozen && args.momentum != 1);
  args.unbiased = update == Update::kForwardUnbiased;
  if (update != Update::kForward && !args.unbiased) args.momentum = 1;
  args.operands = call.ByAxis(AxisOf(call.attrs, call.Input(kData).shape), kData, kData);
  Record record{args.frozen, update};
  if (IsRecorded(pass)) {
    if (update == Update::kBackward && args.uses_batch() && !call.on_gpu()) {
      record.variance.reset(new double[args.operands.view.channels()]);
    }
    records.Write(call.MemoryOfResult(kMean), record);
  }
  args.variance = record.variance ? record.variance.get() : variance;
  call.Run<BatchNormForward>(args);
  const void* used = args.uses_batch() ? args.variance : args.moving_var;
  if (variance && used != variance) {
    std::memcpy(variance, used,
                args.operands.view.channels() * SizeOf(ComputeDType(args.operands.dtype)));
  }
}

void Backward(Call& call) {
  constexpr int kX = kForwardInputs + kData;
  const auto [shape, dtype] = call.Input(kX);
  call.CheckGradient(shape, dtype);
  BatchNormArgs args = SharedArgs(call, kForwardInputs);
  // A forward pass that left no record was stock's, from before mxop was loaded.
  const Record of_stock{args.frozen, args.cudnn ? Update::kNever : Update::kBackward};
  const Record record = records.Read(call.AddressOf(kSavedMean)).value_or(of_stock);
  const bool updates = record.update == Update::kBackward && !args.frozen;
  args.frozen = record.frozen;
  args.variance = record.variance.get();
  args.mean = call.Parameter(kSavedMean);
  args.invstd = call.Parameter(kSavedInvstd);
  args.dgamma = call.SmallOutput(kGamma);
  args.dbeta = call.SmallOutput(kBeta);
  args.operands = call.ByAxis(AxisOf(call.attrs, shape), kX, kDy);
  if (updates) call.Run<BatchNormUpdate>(args);
  call.Run<BatchNormBackward>(args);
}

}  // namespace

void DefineBatchNorm(Definition& definition) {
  definition.infer_shape = InferShape;
  definition.infer_type = InferType;
  definition.forward = BatchNormGivingVariance(nullptr);
  definition.backward = Backward;
  definition.backward_data = kForwardInputs;
}

Pass BatchNormGivingVariance(void* variance) {
  return [=](Call& call) { Forward(call, variance); };
}

const Listed kBatchNorm(
    {"BatchNorm", "mxop_batch_norm", "_backward_BatchNorm",
     "Batch normalization along any axis, like BatchNorm.\n\n"
     "Computes (data - mean) / sqrt(var + eps) * gamma + beta. In training, mean and var are the\n"
     "batch's, and moving_mean and moving_var are updated. In inference, or with "
     "use_global_stats,\n"
     "the moving statistics are used instead.",
     DefineBatchNorm});

}  // namespace mxop
