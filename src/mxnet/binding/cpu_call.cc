// A Call on the CPU, and how a pass becomes an operator's CPU kernel.
#include "mxnet/binding/cpu_call.h"

#include <algorithm>
#include <optional>

#include "mxnet/binding/arrays.h"
#include "mxnet/binding/layout_rules.h"

namespace mxop {
namespace {

using mxnet::DispatchMode;
using mxnet::NDArray;
using mxnet::OpContext;
using mxnet::OpReqType;
using mxnet::TBlob;
using mxnet::TShape;
using nnvm::NodeAttrs;

const std::vector<NDArray>& MadePlain(const std::vector<NDArray>& arrays) {
  for (const NDArray& array : arrays) {
    if (array.IsMKLDNNData()) abi::MakePlainInPlace(array);
  }
  return arrays;
}

// Others may be reading an input, so it is copied, unless the operator has the right to write it.
std::vector<NDArray> PlainInputs(const NodeAttrs& attrs, std::vector<NDArray> inputs) {
  const auto is_blocked = [](const NDArray& array) { return array.IsMKLDNNData(); };
  if (std::none_of(inputs.begin(), inputs.end(), is_blocked)) return inputs;
  if (const auto mutated = abi::GetAttribute<nnvm::FMutateInputs>(*attrs.op, "FMutateInputs")) {
    for (const uint32_t index : mutated(attrs)) MadePlain({inputs.at(index)});
  }
  for (NDArray& input : inputs) {
    if (is_blocked(input)) input = input.Reorder2Default();
  }
  return inputs;
}

std::vector<TBlob> BlobsOf(const std::vector<NDArray>& arrays) {
  std::vector<TBlob> blobs;
  for (const NDArray& array : arrays) blobs.push_back(array.data());
  return blobs;
}

// Calls a kernel that takes blobs, as MXNet does. A blocked array that is written in place is first
// copied, and is then no longer both input and output.
void RunOnBlobs(const mxnet::FCompute& kernel, const NodeAttrs& attrs, const OpContext& context,
                const std::vector<NDArray>& inputs, std::vector<OpReqType> requests,
                const std::vector<NDArray>& outputs) {
  const std::vector<NDArray> plain = PlainInputs(attrs, inputs);
  std::vector<bool> was_blocked;
  for (const NDArray& output : outputs) was_blocked.push_back(output.IsMKLDNNData());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!was_blocked[i] || requests[i] != mxnet::kWriteInplace) continue;
    requests[i] = mxnet::kWriteTo;
    if (!outputs[i].IsView()) NDArray(outputs[i]).InvalidateMKLDNNData();
  }
  kernel(attrs, context, BlobsOf(plain), requests, BlobsOf(MadePlain(outputs)));
}

std::vector<int> StoragesOf(const std::vector<NDArray>& arrays) {
  std::vector<int> storages;
  for (const NDArray& array : arrays) storages.push_back(array.storage_type());
  return storages;
}

bool AllDense(const std::vector<int>& storages) {
  return std::all_of(storages.begin(), storages.end(),
                     [](int storage) { return storage == mxnet::kDefaultStorage; });
}

// Whether the view's channels are those of each sample, and lie sample by sample in this array.
bool IsByInstance(const View& view, const NDArray& x) {
  const TShape& shape = x.shape();
  if (shape.ndim() < 3 || view.channels() != int64_t(shape[0]) * shape[1]) return false;
  const std::optional<View> by_channel = Layout::Of(x).ChannelView(shape, 1);
  return by_channel && by_channel->outer == shape[0];
}

// Dense arrays, in any of MKLDNN's layouts.
class CpuCall final : public Call {
 public:
  CpuCall(const NodeAttrs& attrs, const OpContext& context, const std::vector<NDArray>& inputs,
          const std::vector<OpReqType>& requests, const std::vector<NDArray>& outputs,
          const Adaptation& adaptation = {})
      : Call(attrs, context, requests, inputs.size()),
        inputs_(inputs),
        outputs_(outputs),
        adaptation_(adaptation) {}

  CpuArrays Arrays() const { return {inputs_, requests, outputs_}; }

  Array Input(int input) const override { return {At(input).shape(), At(input).dtype()}; }
  Array Result(int output) const override {
    return {outputs_[output].shape(), outputs_[output].dtype()};
  }
  const void* AddressOf(int input) const override { return DataOf(inputs_[input]); }
  bool IsBlocked(int input) const override { return At(input).IsMKLDNNData(); }
  abi::Memory MemoryOfResult(int output) const override { return abi::MemoryOf(outputs_[output]); }

  void* Parameter(int input) override {
    const NDArray& array = inputs_[input];
    return DataOf(array.IsMKLDNNData() ? plain_copies_.emplace_back(array.Reorder2Default())
                                       : array);
  }

  void* State(int input) override { return OutputOf(inputs_[input], mxnet::kAddTo).data; }

  Operands Plain(const View& view, int x, int dy) override {
    if (KeepsLayout(x, dy) && IsByInstance(view, At(x))) {
      Operands operands = ByAxis(1, x, dy);
      operands.view.groups *= std::exchange(operands.view.outer, 1);
      return operands;
    }
    return Keep(Arrangement::Plain(view, At(x), Second(dy), outputs_[0], requests[0]));
  }

  Operands ByAxis(int axis, int x, int dy) override {
    if (!KeepsLayout(x, dy)) return Plain(AxisView(At(x).shape(), axis), x, dy);
    return Keep(Arrangement::ByAxis(axis, At(x), Second(dy), outputs_[0], requests[0]));
  }

  Operands Apart(int x) override {
    return Keep(Arrangement::Apart(At(x), outputs_[0], requests[0]));
  }

  void RunStock(const StockKernels& stock, int inputs) override {
    std::vector<NDArray> given;
    for (int i = 0; i < inputs; ++i) given.push_back(At(i));
    RunOnBlobs(stock.cpu, attrs, context, given, requests, outputs_);
  }

 private:
  const NDArray& At(int input) const {
    return input == 0 && gradient_ ? *gradient_ : inputs_[input];
  }
  const NDArray& Second(int dy) const { return adaptation_.addend ? *adaptation_.addend : At(dy); }
  bool KeepsLayout(int x, int dy) const {
    // Without an output, the layout of x only saves reordering it.
    if (!Wants(0)) return At(x).IsMKLDNNData();
    return MayStayBlocked(attrs, At(x), Second(dy), adaptation_.writes_addend_gradient);
  }
  Operands Keep(Arrangement arrangement) {
    Operands operands = arrangement_.emplace(std::move(arrangement)).operands();
    operands.activation = adaptation_.activation;
    return operands;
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
  const Adaptation adaptation_;
  std::optional<NDArray> gradient_;
  std::optional<Arrangement> arrangement_;
  std::vector<NDArray> plain_copies_;
};

// What an operator would have done with a call.
class StockDispatch {
 public:
  explicit StockDispatch(const nnvm::Op& op)
      : on_blobs(abi::GetAttribute<mxnet::FCompute>(op, "FCompute<cpu>")),
        on_arrays_(abi::GetAttribute<mxnet::FComputeEx>(op, "FComputeEx<cpu>")),
        infer_(abi::GetAttribute<mxnet::FInferStorageType>(op, "FInferStorageType")),
        reads_blocked_(abi::GetAttribute<bool>(op, "TIsMKLDNN")) {}

  // Without a rule of its own, an operator gets its sparse inputs made dense.
  std::optional<DispatchMode> Infer(const NodeAttrs& attrs, int device, std::vector<int>* in,
                                    std::vector<int>* out) const {
    DispatchMode mode = DispatchMode::kUndefined;
    if (infer_) return infer_(attrs, device, &mode, in, out) ? std::optional(mode) : std::nullopt;
    for (std::vector<int>* storages : {in, out}) {
      std::replace(storages->begin(), storages->end(), int(mxnet::kUndefinedStorage),
                   int(mxnet::kDefaultStorage));
    }
    return AllDense(*in) && AllDense(*out) ? DispatchMode::kFCompute
                                           : DispatchMode::kFComputeFallback;
  }

  void Run(const NodeAttrs& attrs, const OpContext& context, const std::vector<NDArray>& inputs,
           const std::vector<OpReqType>& requests, const std::vector<NDArray>& outputs) const {
    std::vector<int> in = StoragesOf(inputs), out = StoragesOf(outputs);
    const bool takes_arrays =
        Infer(attrs, mshadow::cpu::kDevMask, &in, &out) == DispatchMode::kFComputeEx;
    if (!takes_arrays) return RunOnBlobs(on_blobs, attrs, context, inputs, requests, outputs);
    if (reads_blocked_) return on_arrays_(attrs, context, inputs, requests, outputs);
    // These insist on working in place, so an input that is also an output must stay that.
    MadePlain(outputs);
    on_arrays_(attrs, context, PlainInputs(attrs, inputs), requests, outputs);
  }

  const mxnet::FCompute on_blobs;

 private:
  const mxnet::FComputeEx on_arrays_;
  const mxnet::FInferStorageType infer_;
  const bool reads_blocked_;
};

bool IsSparse(const NDArray& array) { return array.storage_type() > mxnet::kDefaultStorage; }

// Returns false, with nothing done, if the pass declines.
bool Serve(const Service& service, const Usage& usage, const NodeAttrs& attrs,
           const OpContext& context, const std::vector<NDArray>& inputs,
           const std::vector<OpReqType>& requests, const std::vector<NDArray>& outputs) {
  if (std::any_of(inputs.begin(), inputs.end(), IsSparse) ||
      std::any_of(outputs.begin(), outputs.end(), IsSparse)) {
    usage.Count("an array is sparse");
    return false;
  }
  CpuCall call(attrs, context, inputs, requests, outputs);
  return service.Serve(call, usage);
}

}  // namespace

std::vector<NDArray> AsArrays(const std::vector<TBlob>& blobs) {
  std::vector<NDArray> arrays;
  for (const TBlob& blob : blobs) arrays.emplace_back(blob, 0);
  return arrays;
}

CpuArrays ArraysOf(const Call& call) { return static_cast<const CpuCall&>(call).Arrays(); }

void PerformOnCpu(const Pass& pass, const NodeAttrs& attrs, const OpContext& context,
                  const CpuArrays& arrays, const Adaptation& adaptation) {
  CpuCall(attrs, context, arrays.inputs, arrays.requests, arrays.outputs, adaptation).Perform(pass);
}

void SetCpuKernel(const nnvm::Op& op, const nnvm::Op& stock_op, const Service& service) {
  const StockDispatch stock(stock_op);
  const Usage usage = service.UsageFor(op);
  abi::SetAttribute<mxnet::FComputeEx>(op, "FComputeEx<cpu>",
                                       [=](const NodeAttrs& attrs, const auto&... rest) {
                                         if (!Serve(service, usage, attrs, rest...))
                                           stock.Run(attrs, rest...);
                                       });
  abi::SetAttribute<mxnet::FCompute>(
      op, "FCompute<cpu>",
      [=](const NodeAttrs& attrs, const OpContext& context, const auto& inputs,
          const auto& requests, const auto& outputs) {
        if (Serve(service, usage, attrs, context, AsArrays(inputs), requests, AsArrays(outputs)))
          return;
        stock.on_blobs(attrs, context, inputs, requests, outputs);
      });
  // Dense arrays reach the kernel as they are. Without these two, MXNet copies each blocked one.
  abi::SetAttribute(op, "TIsMKLDNN", true);
  abi::SetAttribute<mxnet::FInferStorageType>(
      op, "FInferStorageType",
      [stock](const NodeAttrs& attrs, int device, DispatchMode* mode, std::vector<int>* in,
              std::vector<int>* out) {
        const std::optional<DispatchMode> of_stock = stock.Infer(attrs, device, in, out);
        if (!of_stock) return false;
        const bool is_dense = AllDense(*in) && AllDense(*out);
        *mode =
            is_dense && device == mshadow::cpu::kDevMask ? DispatchMode::kFComputeEx : *of_stock;
        return true;
      });
  // Executors prefer a stateful kernel if there is one.
  abi::SetAttribute<mxnet::FCreateOpState>(op, "FCreateOpState", nullptr);
  abi::SetAttribute(op, "TIsLayerOpBackward", false);
}

}  // namespace mxop
