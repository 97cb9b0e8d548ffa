#include "cpu/kernels.h"
#include "mxnet/arguments.h"
#include "mxnet/array_notes.h"
#include "mxnet/arrays.h"
#include "mxnet/moving_statistics.h"
#include "mxnet/registry.h"
#include "src_cuda/kernels.h"

namespace mxop {
namespace {

using mxnet::NDArray;
using mxnet::TBlob;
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

bool UsesGlobalStats(const NodeAttrs& attrs) { return Flag(attrs, "use_global_stats", false); }

bool WantsCudnn(const NodeAttrs& attrs) {
  return !Flag(attrs, "cudnn_off", false) && !UsesGlobalStats(attrs);
}

// What a backward pass needs to know of its forward pass. It is noted on the saved mean, since the
// mode that backward() is called in may be another.
struct Record {
  bool frozen;
  Update update;
};

// Never freed, since the engine's threads outlive static objects.
ArrayNotes<Record>& records = *new ArrayNotes<Record>;

template <class AnyCall>
constexpr bool kOnGpu = std::is_same_v<AnyCall, GpuCall>;

// These three take a Call or a GpuCall, and leave the operands unset.

template <class AnyCall>
BatchNormArgs SharedArgs(const AnyCall& call, int first_input) {
  BatchNormArgs args{};
  args.eps = Epsilon(call.attrs, kDefaultEps);
  args.momentum = Number(call.attrs, "momentum", kDefaultMomentum);
  args.frozen = !call.context.is_train || UsesGlobalStats(call.attrs);
  args.moving_mean = call.State(first_input + kMovingMean);
  args.moving_var = call.State(first_input + kMovingVar);
  args.gamma = Flag(call.attrs, "fix_gamma", true) ? nullptr : call.Parameter(first_input + kGamma);
  return args;
}

template <class AnyCall>
BatchNormArgs ForwardArgs(const AnyCall& call) {
  BatchNormArgs args = SharedArgs(call, 0);
  args.beta = call.Parameter(kBeta);
  args.mean = OutputOf(call.outputs[kMean], mxnet::kWriteTo).data;
  args.invstd = OutputOf(call.outputs[kInvstd], mxnet::kWriteTo).data;
  const bool saves_mean = call.requests[kMean] != mxnet::kNullOp;
  // Stock does this under the same condition, and tools that read checkpoints count on it.
  if (!args.gamma && saves_mean) args.fixed_gamma = call.Parameter(kGamma);

  const BatchNormPass pass{call.attrs,
                           call.context,
                           kOnGpu<AnyCall>,
                           kOnGpu<AnyCall> && WantsCudnn(call.attrs),
                           saves_mean && call.requests[kInvstd] != mxnet::kNullOp,
                           args.gamma ? DataOf(call.inputs[kGamma]) : nullptr,
                           DataOf(call.inputs[kBeta])};
  const Update update = ChooseUpdate(pass, !args.frozen && args.momentum != 1);
  args.unbiased = update == Update::kForwardUnbiased;
  if (update != Update::kForward && !args.unbiased) args.momentum = 1;
  if (IsRecorded(pass)) records.Write(call.outputs[kMean], {args.frozen, update});
  return args;
}

template <class AnyCall>
BatchNormArgs BackwardArgs(const AnyCall& call) {
  BatchNormArgs args = SharedArgs(call, kForwardInputs);
  // A forward pass that left no record was stock's, from before mxop was loaded.
  const bool stock_has_updated = kOnGpu<AnyCall> && WantsCudnn(call.attrs);
  const Record of_stock{args.frozen, stock_has_updated ? Update::kNever : Update::kBackward};
  const Record record = records.Read(DataOf(call.inputs[kSavedMean])).value_or(of_stock);
  args.updates_moving = record.update == Update::kBackward && !args.frozen;
  args.frozen = record.frozen;
  args.mean = call.Parameter(kSavedMean);
  args.invstd = call.Parameter(kSavedInvstd);
  args.dgamma = OutputOf(call.outputs[kGamma], call.requests[kGamma]);
  args.dbeta = OutputOf(call.outputs[kBeta], call.requests[kBeta]);
  return args;
}

void Forward(const Call& call) {
  BatchNormArgs args = ForwardArgs(call);
  const NDArray& x = call.inputs[kData];
  const auto arranged = Arrangement::ByAxis(AxisOf(call.attrs, x.shape()), x, x, call.outputs[kOut],
                                            call.requests[kOut]);
  args.operands = arranged.operands();
  cpu::ActiveKernels().batch_norm_forward(args, call.threads);
}

void Backward(const Call& call) {
  const NDArray& x = call.inputs[kForwardInputs + kData];
  const NDArray dy = call.Gradient(x.shape(), x.dtype());
  BatchNormArgs args = BackwardArgs(call);
  const auto arranged = Arrangement::ByAxis(AxisOf(call.attrs, x.shape()), x, dy,
                                            call.outputs[kData], call.requests[kData]);
  args.operands = arranged.operands();
  cpu::ActiveKernels().batch_norm_backward(args, call.threads);
}

Operands GpuOperands(const GpuCall& call, const TBlob& x, const TBlob& dy) {
  return call.OperandsOf(AxisView(x.shape_, AxisOf(call.attrs, x.shape_)), x, dy);
}

void GpuForward(const GpuCall& call) {
  BatchNormArgs args = ForwardArgs(call);
  args.operands = GpuOperands(call, call.inputs[kData], call.inputs[kData]);
  cuda::BatchNormForward(args, WantsCudnn(call.attrs), call.stream);
}

void GpuBackward(const GpuCall& call) {
  const TBlob& x = call.inputs[kForwardInputs + kData];
  BatchNormArgs args = BackwardArgs(call);
  args.operands = GpuOperands(call, x, call.Gradient(x.shape_, x.type_flag_));
  cuda::BatchNormBackward(args, WantsCudnn(call.attrs), call.stream);
}

void Define(Definition& definition) {
  definition.infer_shape = InferShape;
  definition.infer_type = InferType;
  definition.forward = Forward;
  definition.backward = Backward;
  definition.gpu_forward = GpuForward;
  definition.gpu_backward = GpuBackward;
}

}  // namespace

const Operator kBatchNorm = {
    "BatchNorm", "mxop_batch_norm", "_backward_BatchNorm",
    "Batch normalization along any axis, like BatchNorm.\n\n"
    "Computes (data - mean) / sqrt(var + eps) * gamma + beta. In training, mean and var are the\n"
    "batch's, and moving_mean and moving_var are updated. In inference, or with use_global_stats,\n"
    "the moving statistics are used instead.",
    Define};

}  // namespace mxop
