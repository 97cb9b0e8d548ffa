#include <string_view>

#include "cpu/kernels.h"
#include "mxnet/arguments.h"
#include "mxnet/arrays.h"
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

// To save memory, MXNET_BACKWARD_DO_MIRROR runs a copy of the node on the same batch again.
bool IsMirror(const NodeAttrs& attrs) {
  constexpr std::string_view kSuffix = "_mirror";
  const std::string_view name = attrs.name;
  return name.size() > kSuffix.size() && name.substr(name.size() - kSuffix.size()) == kSuffix &&
         (FindArgument(attrs, "__force_mirroring__") ||
          dmlc::GetEnv("MXNET_BACKWARD_DO_MIRROR", 0));
}

// These three take a Call or a GpuCall.

template <class AnyCall>
BatchNormArgs SharedArgs(const AnyCall& call, const Operands& operands, int first_input) {
  BatchNormArgs args{};
  const auto* inputs = &call.inputs[first_input];
  args.operands = operands;
  args.eps = Epsilon(call.attrs, kDefaultEps);
  args.frozen = !call.context.is_train || Flag(call.attrs, "use_global_stats", false);
  args.gamma = Flag(call.attrs, "fix_gamma", true) ? nullptr : DataOf(inputs[kGamma]);
  args.moving_mean = DataOf(inputs[kMovingMean]);
  args.moving_var = DataOf(inputs[kMovingVar]);
  return args;
}

template <class AnyCall>
BatchNormArgs ForwardArgs(const AnyCall& call, const Operands& operands) {
  BatchNormArgs args = SharedArgs(call, operands, 0);
  args.beta = DataOf(call.inputs[kBeta]);
  args.momentum = IsMirror(call.attrs) ? 1 : Number(call.attrs, "momentum", kDefaultMomentum);
  args.mean = OutputOf(call.outputs[kMean], mxnet::kWriteTo).data;
  args.invstd = OutputOf(call.outputs[kInvstd], mxnet::kWriteTo).data;
  // Stock does this under the same condition, and tools that read checkpoints count on it.
  if (!args.gamma && call.requests[kMean] != mxnet::kNullOp) {
    args.fixed_gamma = DataOf(call.inputs[kGamma]);
  }
  return args;
}

template <class AnyCall>
BatchNormArgs BackwardArgs(const AnyCall& call, const Operands& operands) {
  BatchNormArgs args = SharedArgs(call, operands, kForwardInputs);
  args.mean = DataOf(call.inputs[kSavedMean]);
  args.invstd = DataOf(call.inputs[kSavedInvstd]);
  args.dgamma = OutputOf(call.outputs[kGamma], call.requests[kGamma]);
  args.dbeta = OutputOf(call.outputs[kBeta], call.requests[kBeta]);
  return args;
}

void Forward(const Call& call) {
  const NDArray& x = call.inputs[kData];
  const auto arranged = Arrangement::ByAxis(AxisOf(call.attrs, x.shape()), x, x, call.outputs[kOut],
                                            call.requests[kOut]);
  cpu::ActiveKernels().batch_norm_forward(ForwardArgs(call, arranged.operands()), call.threads);
}

void Backward(const Call& call) {
  const NDArray& x = call.inputs[kForwardInputs + kData];
  const NDArray dy = call.Gradient(x.shape(), x.dtype());
  const auto arranged = Arrangement::ByAxis(AxisOf(call.attrs, x.shape()), x, dy,
                                            call.outputs[kData], call.requests[kData]);
  cpu::ActiveKernels().batch_norm_backward(BackwardArgs(call, arranged.operands()), call.threads);
}

bool WantsCudnn(const NodeAttrs& attrs) {
  return !Flag(attrs, "cudnn_off", false) && !Flag(attrs, "use_global_stats", false);
}

Operands GpuOperands(const GpuCall& call, const TBlob& x, const TBlob& dy) {
  return call.OperandsOf(AxisView(x.shape_, AxisOf(call.attrs, x.shape_)), x, dy);
}

void GpuForward(const GpuCall& call) {
  const TBlob& x = call.inputs[kData];
  cuda::BatchNormForward(ForwardArgs(call, GpuOperands(call, x, x)), WantsCudnn(call.attrs),
                         call.stream);
}

void GpuBackward(const GpuCall& call) {
  const TBlob& x = call.inputs[kForwardInputs + kData];
  const Operands operands = GpuOperands(call, x, call.Gradient(x.shape_, x.type_flag_));
  cuda::BatchNormBackward(BackwardArgs(call, operands), WantsCudnn(call.attrs), call.stream);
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
    "batch's, and each forward pass updates moving_mean and moving_var. In inference, or with\n"
    "use_global_stats, the moving statistics are used instead.",
    Define};

}  // namespace mxop
