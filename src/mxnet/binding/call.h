// One run of a forward or backward pass, on either device.
#pragma once

#include <mxnet/ndarray.h>
#include <mxnet/op_attr_types.h>

#include <functional>
#include <string>
#include <vector>

#include "dispatch/cpu.h"
#include "dispatch/gpu.h"
#include "mxnet/abi/abi.h"
#include "mxnet/binding/arrays.h"
#include "mxnet/binding/memo.h"
#include "mxnet/settings.h"
#include "mxnet/usage.h"

namespace mxop {

// The kernels that an operator had before mxop was loaded. Either may be empty.
struct StockKernels {
  mxnet::FCompute cpu;
  mxnet::FCompute gpu;
};

class Call;
using Pass = std::function<void(Call&)>;

// What a fused operator adds to the pass of its normalization. sweeps.h hands it to the sweep.
struct Fused {
  const Activation* activation = nullptr;
  std::optional<int> addend = {};  // the input that a forward pass adds before the activation
};

// How an input may lie in memory against the call's first output.
enum class Aliasing {
  kAny,      // as it comes: the input is small, or the operator never works in place
  kInPlace,  // apart from it, or exactly on it. They must have the same dtype, size and layout
  kApart,
};

// Threads as MXNet would use them here, and a workspace from MXNet's storage. That reuses large
// blocks through the memory pool. MXNet's temporary space would keep its largest block for good,
// and make the engine run all operators that share it in turn.
cpu::Context CpuContext();

// Inputs and outputs are given by their index. Every pointer is valid until the call ends.
class Call {
 public:
  const nnvm::NodeAttrs& attrs;
  const mxnet::OpContext& context;
  const std::vector<mxnet::OpReqType>& requests;
  const int input_count;
  const mxnet::OpStatePtr* state = nullptr;  // of a stateful operator: see state.h
  Fused fused = {};

  // The one rule for layouts. DLPack, views, slice and concat's gradient fail on blocked arrays,
  // and some end the process. So an output is blocked only if this is set, which it is where
  // stock's would be blocked (Definition::blocked_in_stock), or where a graph shows that no user
  // and no such operator can get hold of it (graph/hidden_layouts.h).
  bool may_write_blocked = false;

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

  // None if only MKLDNN can read it.
  virtual std::optional<Layout> LayoutOfInput(int /*input*/) const { return Layout(); }

  // ---- Tensors. Take those that are written first, as an input may be the same array.

  // An output in the wanted layout, or else a plain one: see may_write_blocked. It is also plain if
  // it holds values in another layout that are still needed.
  Tensor Write(int output, const Layout& wanted = {}) {
    return Take(output, requests[output], wanted);
  }

  // A plain output that the backward pass needs, and that is written even if nothing reads it.
  Tensor WriteHidden(int output) { return Take(output, mxnet::kWriteTo, {}); }

  // An input that the operator updates. It becomes plain.
  virtual Tensor Modify(int input) = 0;

  // An input in this layout, copied if need be. With kInPlace, the copy goes into the first output
  // if that is free, and so takes no memory.
  virtual Tensor Read(int input, const Layout& layout = {}, Aliasing aliasing = Aliasing::kAny) = 0;

  // A float32 input, plain and apart from the first output.
  const float* ReadFloats(int input) {
    return static_cast<const float*>(Read(input, {}, Aliasing::kApart).data);
  }

  bool IsAllFloat32() const;  // or else it declines

  // Whether a backward pass may follow this forward pass, and read the hidden output. Only the
  // nodes of a graph have names, and only they leave out what no backward pass reads.
  bool IsRecorded(int hidden) const {
    return attrs.name.empty() ? context.need_grad : Wants(hidden);
  }

  // The call's plan: what `make` works out from the operator, its arguments, the mode, and the
  // shapes of all arrays, and from nothing else. It is made once for each of those, and is valid
  // until the call ends. An operator has one type of plan.
  template <class Plan, class Make>
  const Plan& PlanFrom(Make make) const {
    thread_local Memo<Plan> plans;
    if (!plan_) plan_ = &plans.Find(KeyOfPlan(), make);
    return *static_cast<const Plan*>(plan_);
  }

  // Of a backward pass's first input: MXNet lets users pass any array to backward().
  void CheckGradient(const mxnet::TShape& shape, int dtype);

  template <class Kernel>
  void Run(const typename Kernel::Args& args,
           cpu::InstructionSet widest = cpu::InstructionSet::avx512) {
    if constexpr (!kIsCpuOnly<Kernel>) {
      const auto on_stream = [&](const cuda::Stream& on) { return cuda::Run<Kernel>(args, on); };
      if (on_gpu()) return RunOnGpu(on_stream);
    }
    cpu::Context resources = CpuContext();
    cpu::Run<Kernel>(args, resources, widest);
  }

  // Ends a pass that finds out midway that it cannot go on. Stock's kernel runs after it, so it
  // must not have changed any input, or any output that is added to. It throws, so it is for rare
  // calls.
  [[noreturn]] void GiveUp(const char* reason);

  // Hands the call back, with as many of its inputs as stock's kernel takes. Decline it first.
  virtual void RunStock(const StockKernels& stock, int inputs) = 0;

  // Gives the report the reason why stock gets this call, which completes "because ...". It returns
  // false, so that `supports` can end with `return call.Decline("its axis is not the last")`.
  bool Decline(const char* reason) const {
    stock_reason_ = reason;
    return false;
  }

  // For `supports`. Where our GPU kernels have not been timed, a stock name takes them only if
  // stock's would be wrong, or with MXOP_GPU=all.
  bool is_preferred(bool stock_is_wrong_on_gpus) const {
    return !on_gpu() || is_explicit() || stock_is_wrong_on_gpus ||
           UseOfGpus() == GpuSetting::kAll ||
           Decline("stock's GPU kernel is right for it, and ours has not been timed");
  }

  const char* stock_reason() const { return stock_reason_; }

  // Words any failure as an error of this operator.
  void Perform(const Pass& pass);

 protected:
  Call(const nnvm::NodeAttrs& attrs, const mxnet::OpContext& context,
       const std::vector<mxnet::OpReqType>& requests, int input_count)
      : attrs(attrs), context(context), requests(requests), input_count(input_count) {}

  virtual Tensor Take(int output, mxnet::OpReqType request, const Layout& wanted) = 0;
  virtual void ReshapeGradient(const mxnet::TShape&) {}
  virtual void RunOnGpu(const std::function<bool(const cuda::Stream&)>&) {}

  bool has_given_up_ = false;

 private:
  std::string_view KeyOfPlan() const;  // valid until the thread's next

  mutable const void* plan_ = nullptr;
  mutable const char* stock_reason_ = nullptr;
};

// Whether the matrix kernel serves. Stock has kernels for AVX, and ours for a
// processor without AVX2 have not been timed against them.
bool HasWideVectors();
inline bool HasWideVectors(const Call& call) {
  return HasWideVectors() || call.Decline("this processor lacks AVX2");
}

// A pass, and the calls that it serves. Stock's kernel gets the others, and all with sparse arrays.
struct Service {
  Pass pass;
  std::function<bool(const Call&)> supports;  // empty if it serves all
  std::string name = {};                      // in the report; if empty, the operator's
  std::function<bool(const Call&)> blocked_in_stock = {};  // empty if it never is
  bool stock_overwrites = false;
  bool takes_sparse = false;

  // Performs the call, or returns false if stock must. Either way it is counted.
  [[nodiscard]] bool Serve(Call& call, const Usage& usage) const;
  Usage UsageFor(const nnvm::Op& op) const { return Usage(name.empty() ? op.name : name); }
};

// `stock` is the operator as stock made it. It may be `op`.
void SetCpuKernel(const nnvm::Op& op, const nnvm::Op& stock, const Service& service);

// The same for a stateful operator, whose states come from state.h.
void SetStatefulCpuKernel(const nnvm::Op& op, const Service& service);

// For a backward pass that cannot follow stock's forward pass.
[[noreturn]] void RefuseLateLoad(const std::string& op);

// Whether an operator may become part of a CUDA graph. A replay leaves out all that the host did.
enum class Capture { kAsInStock, kOnlyStocks, kNever };

// MXNet runs a segment of a graph once before it asks.
void AllowCapture(const nnvm::Op& op, std::function<bool()> is_allowed);

// `stock` also serves a GPU on which our kernels cannot start.
void SetGpuKernel(const nnvm::Op& op, const Service& service, const mxnet::FCompute& stock,
                  Capture capture);

// For a stateful operator. The pass's kernels must be known to pass their self-test.
void PerformOnGpu(const Pass& pass, const nnvm::NodeAttrs& attrs, const mxnet::OpContext& context,
                  const std::vector<mxnet::TBlob>& inputs,
                  const std::vector<mxnet::OpReqType>& requests,
                  const std::vector<mxnet::TBlob>& outputs);

// Our GPU kernels need one. SetGpuKernel does this too.
void RequestGpuWorkspace(const nnvm::Op& op);

}  // namespace mxop
