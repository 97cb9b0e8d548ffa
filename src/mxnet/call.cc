#include "mxnet/call.h"

#include <optional>

#include "mxnet/arguments.h"
#include "mxnet/arrays.h"
#include "mxnet/gpu.h"

namespace mxop {
namespace {

using mxnet::NDArray;
using mxnet::OpContext;
using mxnet::OpReqType;
using mxnet::TBlob;
using mxnet::TShape;
using nnvm::NodeAttrs;

// Dense arrays, in any of MKLDNN's layouts.
class CpuCall final : public Call {
 public:
  CpuCall(const NodeAttrs& attrs, const OpContext& context, const std::vector<NDArray>& inputs,
          const std::vector<OpReqType>& requests, const std::vector<NDArray>& outputs)
      : Call(attrs, context, requests, inputs.size()), inputs_(inputs), outputs_(outputs) {}

  Array Input(int input) const override { return {At(input).shape(), At(input).dtype()}; }
  Array Result(int output) const override {
    return {outputs_[output].shape(), outputs_[output].dtype()};
  }
  const void* AddressOf(int input) const override { return DataOf(inputs_[input]); }
  abi::Memory MemoryOfResult(int output) const override { return abi::MemoryOf(outputs_[output]); }

  void* Parameter(int input) override {
    const NDArray& array = inputs_[input];
    return DataOf(array.IsMKLDNNData() ? plain_copies_.emplace_back(array.Reorder2Default())
                                       : array);
  }

  void* State(int input) override { return OutputOf(inputs_[input], mxnet::kAddTo).data; }

  Operands Plain(const View& view, int x, int dy) override {
    return Keep(Arrangement::Plain(view, At(x), At(dy), outputs_[0], requests[0]));
  }

  Operands ByAxis(int axis, int x, int dy) override {
    return Keep(Arrangement::ByAxis(axis, At(x), At(dy), outputs_[0], requests[0]));
  }

  Operands Apart(int x) override {
    return Keep(Arrangement::Apart(At(x), outputs_[0], requests[0]));
  }

  void RunStock(const StockKernels& stock, int inputs) override {
    std::vector<TBlob> in, out;
    for (int i = 0; i < inputs; ++i)
      in.push_back(plain_copies_.emplace_back(At(i).Reorder2Default()).data());
    for (const NDArray& output : outputs_) {
      abi::MakePlainInPlace(output);
      out.push_back(output.data());
    }
    stock.cpu(attrs, context, in, requests, out);
  }

 private:
  const NDArray& At(int input) const {
    return input == 0 && gradient_ ? *gradient_ : inputs_[input];
  }
  Operands Keep(Arrangement arrangement) {
    return arrangement_.emplace(std::move(arrangement)).operands();
  }

  Output PlainOutput(int output, OpReqType request) override {
    return OutputOf(outputs_[output], request);
  }
  void ReshapeGradient(const TShape& shape) override { gradient_ = inputs_[0].Reshape(shape); }

  void RunKernel(int index, const void* args) override {
    cpu::ActiveKernels().run(index, args, abi::ThreadCount());
  }

  const std::vector<NDArray>& inputs_;
  const std::vector<NDArray>& outputs_;
  std::optional<NDArray> gradient_;
  std::optional<Arrangement> arrangement_;
  std::vector<NDArray> plain_copies_;
};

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

  void* Parameter(int input) override { return inputs_[input].dptr_; }
  void* State(int input) override { return inputs_[input].dptr_; }

  Operands Plain(const View& view, int x, int dy) override {
    return {DType(inputs_[x].type_flag_), view, inputs_[x].dptr_, inputs_[dy].dptr_,
            SmallOutput(0)};
  }

  Operands ByAxis(int axis, int x, int dy) override {
    return Plain(AxisView(inputs_[x].shape_, axis), x, dy);
  }
  Operands Apart(int x) override { return Plain({}, x, x); }

  void RunStock(const StockKernels& stock, int inputs) override {
    stock.gpu(attrs, context, {inputs_.begin(), inputs_.begin() + inputs}, requests, outputs_);
  }

 private:
  Output PlainOutput(int output, OpReqType request) override {
    return request == mxnet::kNullOp ? Output{}
                                     : Output{outputs_[output].dptr_, RequestOf(request)};
  }

  void RunKernel(int index, const void* args) override { cuda::RunKernel(index, args, stream_); }

  const std::vector<TBlob>& inputs_;
  const std::vector<TBlob>& outputs_;
  const cuda::Stream stream_;
};

// Words any failure as an error of this operator.
template <class DeviceCall, class... Arguments>
void RunAs(const Pass& pass, const NodeAttrs& attrs, Arguments&&... arguments) {
  try {
    DeviceCall call(attrs, arguments...);
    pass(call);
  } catch (const dmlc::Error&) {
    throw;
  } catch (const std::exception& error) {
    Refuse(attrs, error.what());
  }
}

std::vector<NDArray> AsArrays(const std::vector<TBlob>& blobs) {
  std::vector<NDArray> arrays;
  for (const TBlob& blob : blobs) arrays.emplace_back(blob, 0);
  return arrays;
}

}  // namespace

void Call::CheckGradient(const TShape& shape, int dtype) {
  Array given = Input(0);
  if (given.shape.Size() != shape.Size()) {
    Refuse(attrs, "the head gradient must have shape ", shape, ", but has shape ", given.shape);
  }
  AssignDType(attrs, "the head gradient", &given.dtype, dtype);
  if (given.shape != shape) ReshapeGradient(shape);
}

mxnet::FComputeEx OnCpuArrays(Pass pass) {
  return
      [pass](const NodeAttrs& attrs, const auto&... rest) { RunAs<CpuCall>(pass, attrs, rest...); };
}

mxnet::FCompute OnCpuBlobs(Pass pass) {
  return [pass](const NodeAttrs& attrs, const OpContext& context, const auto& inputs,
                const auto& requests, const auto& outputs) {
    RunAs<CpuCall>(pass, attrs, context, AsArrays(inputs), requests, AsArrays(outputs));
  };
}

mxnet::FCompute OnGpu(Pass pass, mxnet::FCompute stock) {
  return [pass, stock](const NodeAttrs& attrs, const OpContext& context, const auto&... rest) {
    cuda::Gpu* gpu = StartedGpu(context.run_ctx.ctx);
    gpu ? RunAs<GpuCall>(pass, attrs, context, rest..., *gpu) : stock(attrs, context, rest...);
  };
}

}  // namespace mxop
