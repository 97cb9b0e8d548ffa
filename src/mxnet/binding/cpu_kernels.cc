// How a pass becomes an operator's CPU kernel.
#include "mxnet/abi/short_waits.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/cpu_call.h"
#include "mxnet/binding/state.h"
#include "mxnet/binding/stock.h"

namespace mxop {
namespace {

using mxnet::DispatchMode;
using mxnet::NDArray;
using mxnet::OpContext;
using mxnet::OpStatePtr;
using nnvm::NodeAttrs;

std::vector<NDArray> AsArrays(const std::vector<mxnet::TBlob>& blobs) {
  std::vector<NDArray> arrays;
  for (const mxnet::TBlob& blob : blobs) arrays.emplace_back(blob, 0);
  return arrays;
}

bool AreDenseAndFull(const std::vector<NDArray>& arrays) {
  return std::all_of(arrays.begin(), arrays.end(), [](const NDArray& array) {
    return array.storage_type() == mxnet::kDefaultStorage && array.shape().Size() > 0;
  });
}

// `node` is a stock kernel's first argument: the node's attributes, or its state.
template <class Kernel, class Node>
auto Bound(const Kernel& kernel, const Node& node, const OpContext& context) {
  return [&](const auto&... arrays) { kernel(node, context, arrays...); };
}

// Has dense arrays reach the kernel as they are. Otherwise MXNet copies each blocked one.
void TakeBlockedArrays(const nnvm::Op& op, const StockDispatch& stock) {
  abi::SetAttribute(op, "TIsMKLDNN", true);
  abi::SetAttribute<mxnet::FInferStorageType>(
      op, "FInferStorageType",
      [stock](const NodeAttrs& attrs, int device, DispatchMode* mode, std::vector<int>* in,
              std::vector<int>* out) {
        ShortenWaits();  // here, since every call and every graph passes before it is queued
        const std::optional<DispatchMode> of_stock = stock.Infer(attrs, device, in, out);
        if (!of_stock) return false;
        const bool is_dense = AllDense(*in) && AllDense(*out);
        *mode =
            is_dense && device == mshadow::cpu::kDevMask ? DispatchMode::kFComputeEx : *of_stock;
        return true;
      });
}

}  // namespace

void SetCpuKernel(const nnvm::Op& op, const nnvm::Op& stock_op, const Service& service) {
  const StockDispatch stock(stock_op);
  const auto on_blobs = abi::GetAttribute<mxnet::FCompute>(stock_op, "FCompute<cpu>");
  const auto on_arrays = abi::GetAttribute<mxnet::FComputeEx>(stock_op, "FComputeEx<cpu>");
  const Usage usage = service.UsageFor(op);
  abi::SetAttribute<mxnet::FComputeEx>(
      op, "FComputeEx<cpu>",
      [=](const NodeAttrs& attrs, const OpContext& context, const auto& in, const auto& requests,
          const auto& out) {
        if (ServeOnCpu(service, usage, attrs, nullptr, context, in, requests, out, false)) return;
        RecycledArrays recycled;
        if (service.stock_overwrites && requests[0] == mxnet::kWriteTo && AreDenseAndFull(in) &&
            AreDenseAndFull(out)) {
          recycled.Allocate(out[0]);
        }
        stock.Run(attrs, in, requests, out, Bound(on_blobs, attrs, context),
                  Bound(on_arrays, attrs, context));
      });
  abi::SetAttribute<mxnet::FCompute>(
      op, "FCompute<cpu>",
      [=](const NodeAttrs& attrs, const OpContext& context, const auto& in, const auto& requests,
          const auto& out) {
        if (!ServeOnCpu(service, usage, attrs, nullptr, context, AsArrays(in), requests,
                        AsArrays(out), true)) {
          on_blobs(attrs, context, in, requests, out);
        }
      });
  TakeBlockedArrays(op, stock);
  // Executors prefer a stateful kernel if there is one.
  abi::SetAttribute<mxnet::FCreateOpState>(op, "FCreateOpState", nullptr);
  abi::SetAttribute(op, "TIsLayerOpBackward", false);
}

void SetStatefulCpuKernel(const nnvm::Op& op, const Service& service) {
  const StockDispatch stock(op);
  const auto on_blobs = abi::GetAttribute<mxnet::FStatefulCompute>(op, "FStatefulCompute<cpu>");
  const auto on_arrays =
      abi::GetAttribute<mxnet::FStatefulComputeEx>(op, "FStatefulComputeEx<cpu>");
  const Usage usage = service.UsageFor(op);
  // The state is ours, so there is no way back to stock, whose kernels take no sparse array either.
  const auto serve = [=](const OpStatePtr& state, const auto&... call) {
    const NodeAttrs& attrs = state.get_state<NodeState>().attrs();
    if (!ServeOnCpu(service, usage, attrs, &state, call...)) {
      Refuse(attrs, "its inputs and gradients must be dense, but one is sparse");
    }
  };
  abi::SetAttribute<mxnet::FStatefulComputeEx>(
      op, "FStatefulComputeEx<cpu>",
      [=](const OpStatePtr& state, const OpContext& context, const auto&... arrays) {
        const NodeState& node = NodeState::In(state, usage.name());
        if (node.own) return serve(state, context, arrays..., false);
        usage.Count(node.stock_reason);
        stock.Run(node.attrs(), arrays..., Bound(on_blobs, node.stock, context),
                  Bound(on_arrays, node.stock, context));
      });
  abi::SetAttribute<mxnet::FStatefulCompute>(
      op, "FStatefulCompute<cpu>",
      [=](const OpStatePtr& state, const OpContext& context, const auto& in, const auto& requests,
          const auto& out) {
        if (const OpStatePtr* of_stock = CountIfStocks(state, usage)) {
          return on_blobs(*of_stock, context, in, requests, out);
        }
        serve(state, context, AsArrays(in), requests, AsArrays(out), true);
      });
  TakeBlockedArrays(op, stock);
}

}  // namespace mxop
