// One run of a forward or backward pass, on either device.
#pragma once

#include <mxnet/ndarray.h>
#include <mxnet/op_attr_types.h>

#include <functional>
#include <string>
#include <vector>

#include "dispatch/kernels.h"
#include "mxnet/abi/abi.h"
#include "mxnet/usage.h"

namespace mxop {

// The kernels that an operator had before mxop was loaded. Either may be empty.
struct StockKernels {
  mxnet::FCompute cpu;
  mxnet::FCompute gpu;
};

class Call;
using Pass = std::function<void(Call&)>;

// Inputs and outputs are given by their index. Every pointer is valid until the call ends.
class Call {
 public:
  const nnvm::NodeAttrs& attrs;
  const mxnet::OpContext& context;
  const std::vector<mxnet::OpReqType>& requests;
  const int input_count;

  bool on_gpu() const { return context.run_ctx.ctx.dev_mask() == mshadow::gpu::kDevMask; }
  bool is_explicit() const { return attrs.op->name.find("mxop_") != std::string::npos; }
  bool Wants(int output) const { return requests[output] != mxnet::kNullOp; }

  struct Array {
    const mxnet::TShape& shape;
    int dtype;
  };

  virtual Array Input(int input) const = 0;
  virtual Array Result(int output) const = 0;

  // What tells arrays apart. Their elements may be in any order there.
  virtual const void* AddressOf(int input) const = 0;
  virtual abi::Memory MemoryOfResult(int output) const = 0;

  // Whether an input is in one of MKLDNN's layouts.
  virtual bool IsBlocked(int /*input*/) const { return false; }

  // A small input, such as gamma, in the plain layout.
  virtual void* Parameter(int input) = 0;

  // The same for one that the operator updates. Take these first, as others may share their memory.
  virtual void* State(int input) = 0;

  // A small output in the plain layout. A hidden one is written even if nothing reads it.
  Output SmallOutput(int output) { return PlainOutput(output, requests[output]); }
  void* HiddenOutput(int output) { return PlainOutput(output, mxnet::kWriteTo).data; }

  // Of a backward pass's first input: MXNet lets users pass any array to backward().
  void CheckGradient(const mxnet::TShape& shape, int dtype);

  // The full-size arrays: two inputs, which may be the same, and the first output.
  virtual Operands Plain(const View& view, int x, int dy) = 0;

  // Channels are the indices of `axis`, and the output takes the layout of x where layout_rules.h
  // allows it.
  virtual Operands ByAxis(int axis, int x, int dy) = 0;

  // For a kernel that moves elements, and so cannot work in place. The view is left unset.
  virtual Operands Apart(int x) = 0;

  template <class Kernel>
  void Run(const typename Kernel::Args& args) {
    RunKernel(kIndexOf<Kernel>, &args);
  }

  // Hands the call back, with as many of its inputs as stock's kernel takes. Decline it first.
  virtual void RunStock(const StockKernels& stock, int inputs) = 0;

  // Gives the report the reason why stock gets this call, which completes "because ...". It returns
  // false, so that `supports` can end with `return call.Decline("its axis is not the last")`.
  bool Decline(const char* reason) const {
    stock_reason_ = reason;
    return false;
  }

  // For `supports`. Where our GPU kernels have not been timed, a stock name takes them only if
  // stock's would be wrong.
  bool is_preferred(bool stock_is_wrong_on_gpus) const {
    return !on_gpu() || is_explicit() || stock_is_wrong_on_gpus ||
           Decline("stock's GPU kernel is right for it, and ours has not been timed");
  }

  const char* stock_reason() const { return stock_reason_; }

  // Words any failure as an error of this operator.
  void Perform(const Pass& pass);

 protected:
  Call(const nnvm::NodeAttrs& attrs, const mxnet::OpContext& context,
       const std::vector<mxnet::OpReqType>& requests, int input_count)
      : attrs(attrs), context(context), requests(requests), input_count(input_count) {}

  virtual Output PlainOutput(int output, mxnet::OpReqType request) = 0;
  virtual void ReshapeGradient(const mxnet::TShape&) {}
  virtual void RunKernel(int index, const void* args) = 0;

 private:
  mutable const char* stock_reason_ = nullptr;
};

// A pass, and the calls that it serves. Stock's kernel gets the others, and all with sparse arrays.
struct Service {
  Pass pass;
  std::function<bool(const Call&)> supports;                            // empty if it serves all
  std::string refusal = "mxop does not serve its arguments or dtypes";  // unless Decline gives one
  std::string name = {};  // in the report; if empty, the operator's

  // Performs the call, or returns false with nothing done. Either way it is counted.
  bool Serve(Call& call, const Usage& usage) const;
  Usage UsageFor(const nnvm::Op& op) const { return Usage(name.empty() ? op.name : name); }
};

// `stock` is the operator as stock made it. It may be `op`.
void SetCpuKernel(const nnvm::Op& op, const nnvm::Op& stock, const Service& service);

// `stock` also serves a GPU on which our kernels cannot start.
void SetGpuKernel(const nnvm::Op& op, const Service& service, const mxnet::FCompute& stock);

// Our GPU kernels need one. SetGpuKernel does this too.
void RequestGpuWorkspace(const nnvm::Op& op);

}  // namespace mxop
