#include "mxnet/binding/stock.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "mxnet/abi/abi.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/arrays.h"

namespace mxop {
namespace {

using mxnet::DispatchMode;
using mxnet::NDArray;
using mxnet::OpReqType;
using mxnet::TBlob;
using nnvm::NodeAttrs;

const std::vector<NDArray>& MadePlain(const std::vector<NDArray>& arrays) {
  for (const NDArray& array : arrays) {
    if (array.IsMKLDNNData()) abi::MakePlainInPlace(array);
  }
  return arrays;
}

// Others may be reading an input, so it is copied, unless the operator has the right to write it.
std::vector<NDArray> PlainInputs(const NodeAttrs* attrs, std::vector<NDArray> inputs) {
  const auto is_blocked = [](const NDArray& array) { return array.IsMKLDNNData(); };
  if (std::none_of(inputs.begin(), inputs.end(), is_blocked)) return inputs;
  if (const auto mutated =
          attrs ? abi::GetAttribute<nnvm::FMutateInputs>(*attrs->op, "FMutateInputs") : nullptr) {
    for (const uint32_t index : mutated(*attrs)) MadePlain({inputs.at(index)});
  }
  std::transform(inputs.begin(), inputs.end(), inputs.begin(), AsPlain);
  return inputs;
}

// As MXNet does for a kernel that takes no csr array, where mxop has kept it from that.
std::vector<NDArray> WithoutCsr(const NodeAttrs& attrs, std::vector<NDArray> inputs) {
  for (NDArray& input : inputs) {
    if (input.storage_type() != mxnet::kCSRStorage) continue;
    const NDArray sparse =
        std::exchange(input, NDArray(input.shape(), input.ctx(), false, input.dtype()));
    char* const to = static_cast<char*>(std::memset(DataOf(input), 0, BytesOf(input)));
    if (!sparse.storage_initialized()) continue;
    const char* const values = static_cast<const char*>(sparse.data().dptr_);
    const int64_t *const starts = sparse.aux_data(mxnet::csr::kIndPtr).dptr<int64_t>(),
                         *const columns = sparse.aux_data(mxnet::csr::kIdx).dptr<int64_t>();
    const int64_t bytes = SizeOf(DTypeOf(input)), width = input.shape()[1];
    for (int64_t row = 0; row < input.shape()[0]; ++row) {
      for (int64_t at = starts[row]; at < starts[row + 1]; ++at) {
        if (uint64_t(at) >= sparse.storage_shape().Size() ||
            uint64_t(columns[at]) >= uint64_t(width))
          Refuse(attrs, "row ", row, " of a csr input has an index that is out of bounds");
        std::memcpy(to + (row * width + columns[at]) * bytes, values + at * bytes, bytes);
      }
    }
  }
  return inputs;
}

std::vector<TBlob> BlobsOf(const std::vector<NDArray>& arrays) {
  std::vector<TBlob> blobs;
  for (const NDArray& array : arrays) blobs.push_back(array.data());
  return blobs;
}

std::vector<int> StoragesOf(const std::vector<NDArray>& arrays) {
  std::vector<int> storages;
  for (const NDArray& array : arrays) storages.push_back(array.storage_type());
  return storages;
}

}  // namespace

// A blocked array that is written in place is first copied, and is then no longer both input and
// output.
void RunOnBlobs(const NodeAttrs* attrs, const std::vector<NDArray>& inputs,
                std::vector<OpReqType> requests, const std::vector<NDArray>& outputs,
                const KernelOn<TBlob>& kernel) {
  const std::vector<NDArray> plain = PlainInputs(attrs, inputs);
  std::vector<bool> was_blocked;
  for (const NDArray& output : outputs) was_blocked.push_back(output.IsMKLDNNData());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!was_blocked[i] || requests[i] != mxnet::kWriteInplace) continue;
    requests[i] = mxnet::kWriteTo;
    if (!outputs[i].IsView()) NDArray(outputs[i]).InvalidateMKLDNNData();
  }
  kernel(BlobsOf(plain), requests, BlobsOf(MadePlain(outputs)));
}

bool AllDense(const std::vector<int>& storages) {
  return std::all_of(storages.begin(), storages.end(),
                     [](int storage) { return storage == mxnet::kDefaultStorage; });
}

StockDispatch::StockDispatch(const nnvm::Op& op)
    : infer_(abi::GetAttribute<mxnet::FInferStorageType>(op, "FInferStorageType")),
      reads_blocked_(abi::GetAttribute<bool>(op, "TIsMKLDNN")) {}

// Without a rule of its own, an operator gets its sparse inputs made dense.
std::optional<DispatchMode> StockDispatch::Infer(const NodeAttrs& attrs, int device,
                                                 std::vector<int>* in,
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

void StockDispatch::Run(const NodeAttrs& attrs, const std::vector<NDArray>& inputs,
                        const std::vector<OpReqType>& requests, const std::vector<NDArray>& outputs,
                        const KernelOn<TBlob>& on_blobs, const KernelOn<NDArray>& on_arrays) const {
  std::vector<int> in = StoragesOf(inputs), out = StoragesOf(outputs);
  const bool takes_arrays =
      Infer(attrs, mshadow::cpu::kDevMask, &in, &out) == DispatchMode::kFComputeEx;
  if (!takes_arrays)
    return RunOnBlobs(&attrs, WithoutCsr(attrs, inputs), requests, outputs, on_blobs);
  if (reads_blocked_) return on_arrays(inputs, requests, outputs);
  // These insist on working in place, so an input that is also an output must stay that.
  MadePlain(outputs);
  on_arrays(PlainInputs(&attrs, inputs), requests, outputs);
}

}  // namespace mxop
