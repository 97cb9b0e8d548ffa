#include <mxnet/imperative.h>

#include <cstring>

#include "kernels/normalization/l2_normalization.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/array_notes.h"
#include "mxnet/binding/cpu_call.h"
#include "mxnet/binding/registry.h"
#include "mxnet/binding/stock.h"
#include "mxnet/operands/sweeps.h"

namespace mxop {
namespace {

using mxnet::NDArray;
using mxnet::TShape;
using nnvm::NodeAttrs;

constexpr const char* kName = "L2Normalization";
constexpr const char* kBackwardName = "_backward_L2Normalization";
constexpr double kDefaultEps = 1e-10;

// Stock's backward node has the first three inputs. Ours keeps them to fall back on stock's kernel.
enum BackwardInput { kDy, kY, kNorm, kX };
constexpr int kStockBackwardInputs = kX;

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

L2NormalizationArgs ArgsOf(Call& call, int x, int dy, void* norm) {
  const View view = ViewOf(ModeOf(call.attrs), call.Input(x).shape);
  return {PlainOperands(call, view, x, dy), Epsilon(call.attrs, kDefaultEps), norm};
}

void Normalize(Call& call) {
  call.Run<L2NormalizationForward>(ArgsOf(call, 0, 0, call.WriteHidden(1).data));
}

// How often x had been written when the forward pass read it. It is noted on the norm, and never
// freed, since the engine's threads outlive static objects.
ArrayNotes<size_t>& versions = *new ArrayNotes<size_t>;

void Forward(Call& call) {
  Normalize(call);
  if (call.on_gpu() || !call.Wants(1)) return;
  versions.Write(call.MemoryOfResult(1), ArraysOf(call).inputs[0].version());
}

// Stock does not keep x, so a program may have put other values there since the forward pass.
bool DataWasOverwritten(Call& call) {
  if (call.on_gpu()) return false;
  const std::vector<NDArray> saved = ArraysOf(call).inputs;
  if (versions.Read(call.AddressOf(kNorm)) == saved[kX].version()) return false;
  // The count also moves when the operation that produced x ends, which in a bulk is later.
  const auto like = [&](int input) {
    return NDArray(saved[input].shape(), saved[input].ctx(), false, saved[input].dtype());
  };
  const NDArray y = like(kY), norm = like(kNorm);
  PerformOnCpu(Normalize, call.attrs, call.context,
               {{saved[kX]}, {mxnet::kWriteTo, mxnet::kWriteTo}, {y, norm}});
  const auto differs = [&](const NDArray& again, int input) {
    const size_t bytes = again.shape().Size() * SizeOf(DTypeOf(again));
    return bytes && std::memcmp(DataOf(again), call.Read(input).data, bytes) != 0;
  };
  return differs(y, kY) || differs(norm, kNorm);
}

void Backward(const StockKernels& stock, Call& call) {
  if (!call.Wants(0)) return;
  // A graph that was differentiated before mxop was loaded has not kept x.
  if (call.input_count == kStockBackwardInputs) {
    call.Decline("its graph was set up before mxop was loaded");
    return call.RunStock(stock, kStockBackwardInputs);
  }
  call.CheckGradient(call.Input(kX).shape, call.Input(kX).dtype);
  if (DataWasOverwritten(call)) {
    call.Decline("its input was overwritten after the forward pass");
    return call.RunStock(stock, kStockBackwardInputs);
  }
  call.Run<L2NormalizationBackward>(ArgsOf(call, kX, kDy, nullptr));
}

// On a GPU, comparing values would make the host wait. So unless the count of writes shows x to be
// as it was, stock's backward kernel serves, which needs only y and the norm. Only a kernel that
// takes arrays can see that count.
void WatchDataOnGpus(const nnvm::Op& op, bool is_backward, const mxnet::FCompute& stock_backward) {
  const auto kernel = abi::GetAttribute<mxnet::FCompute>(op, "FCompute<gpu>");
  abi::SetAttribute<mxnet::FComputeEx>(
      op, "FComputeEx<gpu>",
      [=](const NodeAttrs& attrs, const mxnet::OpContext& context, const std::vector<NDArray>& in,
          const auto& requests, const std::vector<NDArray>& out) {
        const bool may_have_changed =
            is_backward && in.size() > kX && versions.Read(DataOf(in[kNorm])) != in[kX].version();
        if (may_have_changed) {
          mxop_count_stock("L2Normalization backward", "its input may have been overwritten");
        }
        RunOnBlobs(nullptr, in, requests, out, [&](const auto&... blobs) {
          (may_have_changed ? stock_backward : kernel)(attrs, context, blobs...);
        });
        if (!is_backward) versions.Write(abi::MemoryOf(out[1]), in[0].version());
      });
  const auto infer = abi::GetAttribute<mxnet::FInferStorageType>(op, "FInferStorageType");
  abi::SetAttribute<mxnet::FInferStorageType>(
      op, "FInferStorageType",
      [=](const NodeAttrs& attrs, int device, mxnet::DispatchMode* mode, auto* in, auto* out) {
        const bool is_known = infer(attrs, device, mode, in, out);
        if (*mode == mxnet::DispatchMode::kFCompute) *mode = mxnet::DispatchMode::kFComputeEx;
        return is_known;
      });
}

// Only stock's forward pass leaves a state in autograd's record, and it does not keep x.
bool RecordedBeforeLoading(const abi::NodeLinks& forward) {
  return !forward.info.empty() && dmlc::get<mxnet::Imperative::AGInfo>(forward.info).state;
}

void Define(Definition& definition) {
  definition.infer_shape = InferShape;
  definition.infer_type = InferType;
  definition.forward = Forward;

  definition.gradient = [stock = definition.gradient](const nnvm::ObjectPtr& node,
                                                      const auto& output_gradients) {
    if (RecordedBeforeLoading(abi::LinksOf(*node))) RefuseLateLoad(kName);
    std::vector<nnvm::NodeEntry> gradients = stock(node, output_gradients);
    abi::LinksOf(*gradients[0].node).inputs.push_back(abi::LinksOf(*node).inputs[0]);
    return gradients;
  };

  StockKernels stock{StockStatefulKernel(kName, kBackwardName, "FStatefulCompute<cpu>"), nullptr};
  if (abi::HasFeature("CUDA")) {
    stock.gpu = StockStatefulKernel(kName, kBackwardName, "FStatefulCompute<gpu>");
    definition.stock_gpu_forward = StockStatefulKernel(kName, kName, "FStatefulCompute<gpu>");
    definition.stock_gpu_backward = [stock](const auto& attrs, const auto& context,
                                            const auto& inputs, const auto&... rest) {
      stock.gpu(attrs, context, {inputs.begin(), inputs.begin() + kStockBackwardInputs}, rest...);
    };
    definition.adjust = [on_y = definition.stock_gpu_backward](nnvm::Op& forward,
                                                               nnvm::Op& backward) {
      WatchDataOnGpus(forward, false, on_y), WatchDataOnGpus(backward, true, on_y);
    };
  }
  definition.backward = [stock](Call& call) { Backward(stock, call); };
}

}  // namespace

const Registrar kL2Normalization(
    {.name = kName,
     .backward = kBackwardName,
     .define = Define,
     .explicit_name = "mxop_l2_normalization",
     .description =
         "Divides data by sqrt(sum(data ** 2) + eps), like L2Normalization.\n\n"
         "The sum runs over every axis but the first (instance), over axis 1 (channel), or over\n"
         "every axis after axis 1 (spatial). It neither overflows nor underflows in any dtype."});

}  // namespace mxop
