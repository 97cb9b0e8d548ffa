#include <mxnet/imperative.h>

#include "cpu/kernels.h"
#include "mxnet/abi.h"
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

constexpr const char* kName = "L2Normalization";
constexpr const char* kBackwardName = "_backward_L2Normalization";
constexpr double kDefaultEps = 1e-10;

// Stock's backward node has the inputs (dy, y, norm). Ours has (dy, x), or (dy, y, norm, x) if
// it may have to fall back on stock's GPU kernel.
constexpr size_t kStockBackwardInputs = 3;

enum class Mode { kInstance, kChannel, kSpatial };

Mode ModeOf(const NodeAttrs& attrs) {
  const std::string* mode = FindArgument(attrs, "mode");
  if (!mode || *mode == "instance") return Mode::kInstance;
  return *mode == "channel" ? Mode::kChannel : Mode::kSpatial;
}

View ViewOf(Mode mode, const TShape& shape) {
  if (mode == Mode::kInstance) return {1, shape[0], Product(shape, 1, shape.ndim()), 1};
  const int64_t positions = Product(shape, 2, shape.ndim());
  if (mode == Mode::kChannel) return {1, shape[0], shape[1], positions};
  return {1, shape[0] * shape[1], positions, 1};
}

bool InferShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  Epsilon(attrs, kDefaultEps);
  const TShape& shape = in->front();
  if (!mxnet::ndim_is_known(shape)) return false;
  const Mode mode = ModeOf(attrs);
  const int least = mode == Mode::kInstance ? 1 : 3;
  if (shape.ndim() < least) {
    Refuse(attrs, "data must have at least ", least, " dimensions in this mode, but has shape ",
           shape);
  }
  TShape norm(shape.begin(), shape.begin() + (mode == Mode::kInstance ? 1 : 2));
  if (mode == Mode::kChannel) {
    norm = shape;
    norm[1] = 1;
  }
  AssignShape(attrs, "out", &out->at(0), shape);
  AssignShape(attrs, "norm", &out->at(1), norm);
  return true;
}

bool InferType(const NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out) {
  const int dtype = InferDataDType(attrs, in, out);
  if (dtype == -1) return false;
  AssignDType(attrs, "norm", &out->at(1), dtype);
  return true;
}

void Run(cpu::Kernel<L2NormalizationArgs>* kernel, const Call& call, const NDArray& x,
         const NDArray& dy, void* norm) {
  const auto arranged = Arrangement::Plain(ViewOf(ModeOf(call.attrs), x.shape()), x, dy,
                                           call.outputs[0], call.requests[0]);
  kernel({arranged.operands(), Epsilon(call.attrs, kDefaultEps), norm}, call.threads);
}

void Forward(const Call& call) {
  const NDArray& x = call.inputs[0];
  void* norm = OutputOf(call.outputs[1], mxnet::kWriteTo).data;
  Run(cpu::ActiveKernels().l2_normalization_forward, call, x, x, norm);
}

void Backward(const Call& call) {
  if (call.requests[0] == mxnet::kNullOp) return;
  const NDArray& x = call.inputs.back();
  const NDArray dy = call.Gradient(x.shape(), x.dtype());
  Run(cpu::ActiveKernels().l2_normalization_backward, call, x, dy, nullptr);
}

void GpuForward(const GpuCall& call) {
  const TBlob& x = call.inputs[0];
  const Operands operands = call.OperandsOf(ViewOf(ModeOf(call.attrs), x.shape_), x, x);
  cuda::L2NormalizationForward(
      {operands, Epsilon(call.attrs, kDefaultEps), DataOf(call.outputs[1])}, call.stream);
}

void GpuBackward(const GpuCall& call) {
  if (call.requests[0] == mxnet::kNullOp) return;
  const TBlob& x = call.inputs.back();
  const Operands operands = call.OperandsOf(ViewOf(ModeOf(call.attrs), x.shape_), x,
                                            call.Gradient(x.shape_, x.type_flag_));
  cuda::L2NormalizationBackward({operands, Epsilon(call.attrs, kDefaultEps), nullptr}, call.stream);
}

// A graph that was differentiated before mxop was loaded has not kept x.
void StockBackward(const mxnet::FCompute& kernel, const Call& call) {
  if (call.requests[0] == mxnet::kNullOp) return;
  const NDArray& dx = call.outputs[0];
  std::vector<NDArray> plain;
  std::vector<TBlob> inputs;
  for (const NDArray& input : call.inputs) {
    inputs.push_back(plain.emplace_back(input.Reorder2Default()).data());
  }
  abi::MakePlainInPlace(dx);
  kernel(call.attrs, call.context, inputs, call.requests, {dx.data()});
}

// Only stock's forward pass leaves a state in autograd's record, and it does not keep x.
bool RecordedBeforeLoading(const abi::NodeLinks& forward) {
  return !forward.info.empty() && dmlc::get<mxnet::Imperative::AGInfo>(forward.info).state;
}

void Define(Definition& definition) {
  const bool has_gpu = abi::HasFeature("CUDA");
  definition.infer_shape = InferShape;
  definition.infer_type = InferType;
  definition.forward = Forward;

  definition.gradient = [has_gpu, stock = definition.gradient](const nnvm::ObjectPtr& node,
                                                               const auto& output_gradients) {
    std::vector<nnvm::NodeEntry> gradients = stock(node, output_gradients);
    if (RecordedBeforeLoading(abi::LinksOf(*node))) return gradients;
    std::vector<nnvm::NodeEntry>& inputs = abi::LinksOf(*gradients[0].node).inputs;
    if (!has_gpu) inputs.resize(1);
    inputs.push_back(abi::LinksOf(*node).inputs[0]);
    return gradients;
  };

  const auto stock_backward = StockStatefulKernel(kName, kBackwardName, "FStatefulCompute<cpu>");
  definition.backward = [stock_backward](const Call& call) {
    call.inputs.size() == kStockBackwardInputs ? StockBackward(stock_backward, call)
                                               : Backward(call);
  };

  if (!has_gpu) return;
  definition.stock_gpu_forward = StockStatefulKernel(kName, kName, "FStatefulCompute<gpu>");
  definition.stock_gpu_backward =
      [stock = StockStatefulKernel(kName, kBackwardName, "FStatefulCompute<gpu>")](
          const auto& attrs, const auto& context, const auto& inputs, const auto& requests,
          const auto& outputs) {
        stock(attrs, context, {inputs.begin(), inputs.begin() + kStockBackwardInputs}, requests,
              outputs);
      };
  definition.gpu_forward = GpuForward;
  definition.gpu_backward = [stock = definition.stock_gpu_backward](const GpuCall& call) {
    if (call.inputs.size() > kStockBackwardInputs) return GpuBackward(call);
    stock(call.attrs, call.context, call.inputs, call.requests, call.outputs);
  };
}

}  // namespace

const Operator kL2Normalization = {
    kName, "mxop_l2_normalization", kBackwardName,
    "Divides data by sqrt(sum(data ** 2) + eps), like L2Normalization.\n\n"
    "The sum runs over every axis but the first (instance), over axis 1 (channel), or over\n"
    "every axis after axis 1 (spatial). It neither overflows nor underflows in any dtype.",
    Define};

}  // namespace mxop
