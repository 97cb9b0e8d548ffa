// Hands a call on the CPU back to stock, with the arrays and requests that stock would have given
// it.
#pragma once

#include <mxnet/ndarray.h>
#include <mxnet/op_attr_types.h>

#include <functional>
#include <optional>
#include <vector>

namespace mxop {

// Stock has two kinds of kernel. These are both, with their first arguments bound.
template <class Array>
using KernelOn = std::function<void(const std::vector<Array>& inputs,
                                    const std::vector<mxnet::OpReqType>& requests,
                                    const std::vector<Array>& outputs)>;

// Calls a kernel that takes blobs, which are plain, as MXNet does. `attrs` may be null if it
// changes no input.
void RunOnBlobs(const nnvm::NodeAttrs* attrs, const std::vector<mxnet::NDArray>& inputs,
                std::vector<mxnet::OpReqType> requests, const std::vector<mxnet::NDArray>& outputs,
                const KernelOn<mxnet::TBlob>& kernel);

bool AllDense(const std::vector<int>& storages);

// How an operator chose between its two kernels before mxop replaced them.
class StockDispatch {
 public:
  explicit StockDispatch(const nnvm::Op& op);

  // Infers the arrays' storage types. None if that fails.
  std::optional<mxnet::DispatchMode> Infer(const nnvm::NodeAttrs& attrs, int device,
                                           std::vector<int>* in, std::vector<int>* out) const;

  void Run(const nnvm::NodeAttrs& attrs, const std::vector<mxnet::NDArray>& inputs,
           const std::vector<mxnet::OpReqType>& requests,
           const std::vector<mxnet::NDArray>& outputs, const KernelOn<mxnet::TBlob>& on_blobs,
           const KernelOn<mxnet::NDArray>& on_arrays) const;

 private:
  const mxnet::FInferStorageType infer_;
  const bool reads_blocked_;
};

}  // namespace mxop
