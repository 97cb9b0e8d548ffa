// A Call on a GPU, and how a pass becomes an operator's GPU kernel.
#include <atomic>

#include "mxnet/binding/call.h"
#include "mxnet/binding/gpu.h"

namespace mxop {
namespace {

using mxnet::OpContext;
using mxnet::OpReqType;
using mxnet::TBlob;
using nnvm::NodeAttrs;

// Every array is plain, and the kernels see to overlaps.
class GpuCall final : public Call {
 public:
  GpuCall(const NodeAttrs& attrs, const OpContext& context, const std::vector<TBlob>& inputs,
          const std::vector<OpReqType>& requests, const std::vector<TBlob>& outputs, cuda::Gpu& gpu)
      : Call(attrs, context, requests, inputs.size()),
        inputs_(inputs),
        outputs_(outputs),
        stream_(StreamOf(gpu, context.run_ctx, context.requested.at(0))) {}

  Array Input(int input) const override {
    return {inputs_[input].shape_, inputs_[input].type_flag_};
  }
  Array Result(int output) const override {
    return {outputs_[output].shape_, outputs_[output].type_flag_};
  }
  const void* AddressOf(int input) const override { return inputs_[input].dptr_; }

  // A blob does not say who owns it. But GPUs pool their memory, so the same addresses recur.
  abi::Memory MemoryOfResult(int output) const override { return {outputs_[output].dptr_, {}}; }

  Tensor Modify(int input) override { return TensorOf(inputs_[input], Request::kWrite); }
  Tensor Read(int input, const Layout&, Aliasing) override {
    return TensorOf(inputs_[input], Request::kNull);
  }

  void RunStock(const StockKernels& stock, int inputs) override {
    stock.gpu(attrs, context, {inputs_.begin(), inputs_.begin() + inputs}, requests, outputs_);
  }

 private:
  static Tensor TensorOf(const TBlob& blob, Request request) {
    return {{blob.dptr_, request}, DType(blob.type_flag_), ShapeOf(blob.shape_), {}};
  }

  Tensor Take(int output, OpReqType request, const Layout&) override {
    Tensor tensor = TensorOf(outputs_[output], RequestOf(request));
    if (!tensor.wanted()) tensor.data = nullptr;
    return tensor;
  }

  void RunOnGpu(const std::function<bool(const cuda::Stream&)>& run) override {
    if (!run(stream_)) GiveUp(kFailedSelfTest);
  }

  const std::vector<TBlob>& inputs_;
  const std::vector<TBlob>& outputs_;
  const cuda::Stream stream_;
};

}  // namespace

void PerformOnGpu(const Pass& pass, const NodeAttrs& attrs, const OpContext& context,
                  const std::vector<TBlob>& inputs, const std::vector<OpReqType>& requests,
                  const std::vector<TBlob>& outputs) {
  GpuCall(attrs, context, inputs, requests, outputs, *StartedGpu(context.run_ctx.ctx))
      .Perform(pass);
}

void SetGpuKernel(const nnvm::Op& op, const Service& service, const mxnet::FCompute& stock,
                  Capture capture) {
  const Usage usage = service.UsageFor(op);
  const auto has_served = std::make_shared<std::atomic<bool>>();
  abi::SetAttribute<mxnet::FCompute>(
      op, "FCompute<gpu>",
      [=](const NodeAttrs& attrs, const OpContext& context, const auto&... rest) {
        if (const char* reason = WhyStockServes(context.run_ctx.ctx)) {
          usage.Count(reason);
        } else {
          GpuCall call(attrs, context, rest..., *StartedGpu(context.run_ctx.ctx));
          if (service.Serve(call, usage)) return has_served->store(true);
        }
        stock(attrs, context, rest...);
      });
  RequestGpuWorkspace(op);
  if (capture == Capture::kAsInStock) return;
  AllowCapture(op, [=] { return capture == Capture::kOnlyStocks && !*has_served; });
}

void AllowCapture(const nnvm::Op& op, std::function<bool()> is_allowed) {
  abi::SetAttribute<std::function<bool(const NodeAttrs&, bool is_train)>>(
      op, "FIsCUDAGraphsCompatible", [=](const NodeAttrs&, bool) { return is_allowed(); });
}

void RequestGpuWorkspace(const nnvm::Op& op) {
  // Operators that share a workspace run in turn, so the CPU keeps stock's request.
  using Resources = std::vector<mxnet::ResourceRequest>;
  const auto on_cpu = abi::GetAttribute<mxnet::FResourceRequest>(op, "FResourceRequest");
  const auto resources = [on_cpu](const NodeAttrs& attrs, int device, mxnet::DispatchMode) {
    if (device == mshadow::gpu::kDevMask) return Resources{mxnet::ResourceRequest::kTempSpace};
    return on_cpu ? on_cpu(attrs) : Resources();
  };
  abi::SetAttribute<mxnet::FResourceRequestEx>(op, "FResourceRequestEx", resources);
}

}  // namespace mxop
