// SyncBatchNorm is BatchNorm on axis 1 of the batch that `ndev` contexts hold together.
//
// It stays a stateful operator, as stock's is, since only those can finish after they return.
#include <atomic>
#include <cstring>
#include <future>

#include "mxnet/abi/cpu_resources.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/gpu.h"
#include "mxnet/binding/rendezvous.h"
#include "mxnet/ops/normalization/batch_norm.h"

namespace mxop {
namespace {

using mxnet::NDArray;
using mxnet::OpContext;
using mxnet::OpReqType;
using mxnet::OpStatePtr;
using mxnet::TBlob;
using mxnet::TShape;
using nnvm::NodeAttrs;
using nnvm::Op;
using Peers = std::vector<Peer>;

constexpr const char* kName = "_contrib_SyncBatchNorm";

// BatchNorm's. Stock's backward pass has the same but for beta, and a variance in place of invstd.
enum Input { kData, kGamma, kBeta, kMovingMean };
enum ForwardOutput { kOut, kMean, kInvstd };
enum BackwardInput { kDy, kSavedMean, kSavedInvstd, kForwardInputs };
constexpr int kX = kForwardInputs + kData;

int ContextCount(const NodeAttrs& attrs) { return Number(attrs, "ndev", 1); }

// Waiting without a thread would change how stock's kernel runs on GPUs, since MXNet asks without
// saying which device it means.
bool FinishesLater(const NodeAttrs& attrs) {
  int gpus = 0;
  return ContextCount(attrs) > 1 && (MXGetGPUCount(&gpus) != 0 || gpus == 0);
}

// One copy of a layer on a CPU, from a forward pass to its backward pass.
struct Replica : State {
  NDArray invstd;
  uint64_t rendezvous = 0;  // at which the last forward pass shared its statistics, if it did
};

Replica& ReplicaOf(const Peer& peer) { return StateIn<Replica>(peer.state); }

const Definition& BatchNorm() {
  static const Definition* const definition = [] {
    auto* made = new Definition;
    return DefineBatchNorm(*made), made;
  }();
  return *definition;
}

template <class Array>
std::vector<Array> WithBeta(std::vector<Array> inputs) {
  const Array unread = inputs.at(kForwardInputs + kGamma);
  inputs.insert(inputs.begin() + kForwardInputs + kBeta, unread);
  return inputs;
}

// Stock's writes ones into a fixed gamma in every forward pass. BatchNorm's does if its mean is
// read.
std::vector<OpReqType> FillingGamma(std::vector<OpReqType> requests) {
  requests[kMean] = mxnet::kWriteTo;
  return requests;
}

// ---- One context

void Forward(Replica& replica, const NodeAttrs& attrs, const OpContext& context, CpuArrays arrays) {
  const NDArray variance = arrays.outputs[kInvstd];
  replica.invstd = arrays.outputs[kInvstd] =
      NDArray(variance.shape(), variance.ctx(), false, variance.dtype());
  arrays.requests = FillingGamma(arrays.requests);
  PerformOnCpu(BatchNormForwardPass(PlainOutput(variance, mxnet::kWriteTo).data), attrs, context,
               arrays);
}

void Backward(const Replica& replica, const NodeAttrs& attrs, const OpContext& context,
              CpuArrays arrays) {
  if (replica.invstd.is_none()) Refuse(attrs, "backward needs a forward pass first");
  arrays.inputs[kSavedInvstd] = replica.invstd;
  PerformOnCpu(BatchNorm().backward, attrs, context, arrays);
}

// ---- Several contexts. Each runs the pass on the whole batch, and keeps its own rows.

class WholeBatch {
 public:
  WholeBatch(const Peers& all, int data) : first_rows_{0} {
    const NDArray& first = all.front().arrays.inputs[data];
    for (const Peer& each : all) {
      const NDArray& x = each.arrays.inputs[data];
      if (x.dtype() != first.dtype() || x.shape().ndim() != first.shape().ndim() ||
          !std::equal(x.shape().begin() + 1, x.shape().end(), first.shape().begin() + 1)) {
        Refuse(*each.attrs, "data must differ between contexts only in its first axis, but is ",
               DTypeName(first.dtype()), " ", first.shape(), " on one and ", DTypeName(x.dtype()),
               " ", x.shape(), " on another");
      }
      first_rows_.push_back(first_rows_.back() + x.shape()[0]);
    }
    shape_ = first.shape();
    shape_[0] = first_rows_.back();
    dtype_ = first.dtype();
  }

  NDArray Allocate() const { return NDArray(shape_, mxnet::Context::CPU(), false, dtype_); }

  // With zeros for all but peer `only`, if that is given.
  NDArray Gather(const Peers& all, int input, int only = -1) const {
    const NDArray whole = Allocate();
    for (int i = 0; i < int(all.size()); ++i) {
      const NDArray& part = all[i].arrays.inputs[input];
      if (int64_t(part.shape().Size()) != SizeFor(i) || part.dtype() != dtype_) {
        Refuse(*all[i].attrs,
               "the head gradient must have the shape and dtype of the output, but is ",
               DTypeName(part.dtype()), " ", part.shape());
      }
      const int64_t bytes = SizeFor(i) * SizeOf(DType(dtype_));
      if (only != -1 && only != i) {
        std::memset(RowsOf(whole, i), 0, bytes);
      } else {
        std::memcpy(RowsOf(whole, i), DataOf(AsPlain(part)), bytes);
      }
    }
    return whole;
  }

  // Runs pass(arrays) with a first output for the whole batch, of which peer i gets its
  // rows.
  template <class PassOnArrays>
  void RunFor(int i, CpuArrays arrays, PassOnArrays&& pass) const {
    const Output own = PlainOutput(arrays.outputs[0], arrays.requests[0]);
    const NDArray whole = arrays.outputs[0] = Allocate();
    const int64_t bytes = SizeFor(i) * SizeOf(DType(dtype_));
    if (own.adds()) {
      std::memset(DataOf(whole), 0, shape_.Size() * SizeOf(DType(dtype_)));
      std::memcpy(RowsOf(whole, i), own.data, bytes);
    }
    pass(arrays);
    if (own.wanted()) std::memcpy(own.data, RowsOf(whole, i), bytes);
  }

 private:
  int64_t RowSize() const { return Product(shape_, 1, shape_.ndim()); }
  int64_t SizeFor(int i) const { return (first_rows_[i + 1] - first_rows_[i]) * RowSize(); }
  void* RowsOf(const NDArray& whole, int i) const {
    return static_cast<char*>(DataOf(whole)) + first_rows_[i] * RowSize() * SizeOf(DType(dtype_));
  }

  std::vector<int64_t> first_rows_;
  TShape shape_;
  int dtype_;
};

void ForwardTogether(const Peers& all) {
  static std::atomic<uint64_t> count_so_far = 0;
  const uint64_t rendezvous = ++count_so_far;
  const WholeBatch batch(all, kData);
  const NDArray x = batch.Gather(all, kData);
  for (size_t i = 0; i < all.size(); ++i) {
    ReplicaOf(all[i]).rendezvous = rendezvous;
    batch.RunFor(i, all[i].arrays, [&](CpuArrays arrays) {
      arrays.inputs[kData] = x;
      Forward(ReplicaOf(all[i]), *all[i].attrs, all[i].context, arrays);
    });
  }
}

void BackwardTogether(const Peers& all) {
  const WholeBatch batch(all, kX);
  const NDArray x = batch.Gather(all, kX), dy = batch.Gather(all, kDy);
  for (size_t i = 0; i < all.size(); ++i) {
    CpuArrays own = all[i].arrays;
    own.inputs[kX] = x;
    batch.RunFor(i, own, [&](CpuArrays arrays) {
      arrays.inputs[kDy] = dy;
      arrays.requests[kGamma] = arrays.requests[kBeta] = mxnet::kNullOp;
      Backward(ReplicaOf(all[i]), *all[i].attrs, all[i].context, arrays);
    });
    // gamma and beta get only this context's share, since the trainer adds them up.
    own.inputs[kDy] = batch.Gather(all, kDy, i);
    own.requests[kData] = mxnet::kNullOp;
    OpContext without_update = all[i].context;
    without_update.is_train = false;
    Backward(ReplicaOf(all[i]), *all[i].attrs, without_update, own);
  }
}

void JoinOthers(const Call& call, bool is_forward, const CpuArrays& arrays) {
  const OpStatePtr& state = *call.state;
  const NodeAttrs& attrs = call.attrs;
  const Replica& replica = StateIn<Replica>(state);
  if (arrays.are_temporary) {
    const dmlc::Error error(attrs.op->name + ": data must be dense when ndev is above 1");
    AnnounceFailure({state.get_var()}, error);
    throw error;
  }
  if (dmlc::GetEnv("MXNET_ENGINE_TYPE", std::string()) == "NaiveEngine") {
    Refuse(attrs, "ndev is ", ContextCount(attrs), ", but NaiveEngine runs one context at a time");
  }
  const std::string layer = "the layer with key '" + *FindArgument(attrs, "key") + "'";
  const std::string key =
      is_forward ? layer : "backward pass " + std::to_string(replica.rendezvous) + " of " + layer;
  const void* identity = DataOf(arrays.inputs[(is_forward ? 0 : kForwardInputs) + kMovingMean]);
  Peer peer{identity, &attrs, call.context, arrays, call.context.async_on_complete, state};
  const auto work = is_forward ? ForwardTogether : BackwardTogether;
  if (FinishesLater(attrs)) return Arrive(key, ContextCount(attrs), peer, work);

  const auto failure = std::make_shared<std::promise<std::string>>();
  peer.finish = [=](const dmlc::Error* error) { failure->set_value(error ? error->what() : ""); };
  std::future<std::string> finished = failure->get_future();
  Arrive(key, ContextCount(attrs), peer, work);
  if (const std::string message = finished.get(); !message.empty()) throw dmlc::Error(message);
}

// ---- The passes

void RunOnCpu(Call& call, bool is_forward) {
  Replica& replica = StateIn<Replica>(*call.state);
  const NodeAttrs& attrs = call.attrs;
  CpuArrays arrays = ArraysOf(call);
  if (is_forward) replica.rendezvous = 0;
  if (!is_forward) arrays.inputs = WithBeta(std::move(arrays.inputs));
  const bool shares = is_forward ? ContextCount(attrs) > 1 && call.context.is_train &&
                                       !Flag(attrs, "use_global_stats", false)
                                 : replica.rendezvous != 0;
  if (shares) return JoinOthers(call, is_forward, arrays);
  is_forward ? Forward(replica, attrs, call.context, arrays)
             : Backward(replica, attrs, call.context, arrays);
  if (FinishesLater(attrs)) call.context.async_on_complete();
}

// One GPU runs mxop_batch_norm's kernels, and the hidden variance is then invstd.
class GpuReplica : public State {
 public:
  GpuReplica(const NodeAttrs& attrs, const NDArray& variance) : variance_(variance) {
    abi::Arguments arguments = abi::ArgumentsOf(attrs);
    arguments.erase("ndev"), arguments.erase("key");  // which its parser would refuse
    arguments["cudnn_off"] = "True";
    node_ = abi::MakeNode(*Op::Get("mxop_batch_norm"), attrs.name, arguments);
  }

  void RunOnGpu(bool is_forward, const OpContext& context, const std::vector<TBlob>& inputs,
                const std::vector<OpReqType>& requests,
                const std::vector<TBlob>& outputs) override {
    if (!is_forward) {
      return PerformOnGpu(BatchNormBackwardPass(DataOf(variance_)), node_->attrs, context,
                          WithBeta(inputs), requests, outputs);
    }
    PerformOnGpu(BatchNormForwardPass(DataOf(variance_)), node_->attrs, context, inputs,
                 FillingGamma(requests), outputs);
  }

 private:
  nnvm::ObjectPtr node_;
  const NDArray variance_;  // the batch's, until the backward pass
};

StateChoice MakeReplica(const NodeAttrs& attrs, mxnet::Context context,
                        const mxnet::ShapeVector& shapes, const std::vector<int>& dtypes) {
  if (context.dev_mask() != mshadow::gpu::kDevMask) {
    if (ContextCount(attrs) > 1) SeparateCpuResources();
    return {std::make_shared<Replica>()};
  }
  if (ContextCount(attrs) > 1) return {nullptr, "it spans several GPUs"};
  if (Flag(attrs, "output_mean_var", false)) return {nullptr, "it gives its variance on a GPU"};
  const DType dtype = DType(dtypes.at(kData));
  if (dtype == DType::kBfloat16) return {nullptr, "no GPU kernel takes bfloat16"};
  const auto passes = [&](cuda::Gpu& gpu) { return cuda::BatchNormPasses(gpu, dtype); };
  if (const char* reason = WhyStockServes(context, passes)) return {nullptr, reason};
  const NDArray variance(shapes.at(kGamma), context, false, dtypes.at(kGamma));
  return {std::make_shared<GpuReplica>(attrs, variance)};
}

void LetContextsWait(const Op& op) {
  abi::SetAttribute<mxnet::FExecType>(op, "FExecType", [](const NodeAttrs& attrs) {
    return FinishesLater(attrs) ? mxnet::ExecType::kAsync : mxnet::ExecType::kSync;
  });
  // This is the last word that we get before MXNet hands a graph its resources.
  const auto infer = abi::GetAttribute<mxnet::FInferStorageType>(op, "FInferStorageType");
  abi::SetAttribute<mxnet::FInferStorageType>(
      op, "FInferStorageType", [infer](const NodeAttrs& attrs, int device, auto... rest) {
        if (device == mshadow::cpu::kDevMask && ContextCount(attrs) > 1) SeparateCpuResources();
        return infer(attrs, device, rest...);
      });
}

void Define(Definition& definition) {
  definition.infer_shape = BatchNorm().infer_shape;
  definition.infer_type = BatchNorm().infer_type;
  definition.make_state = MakeReplica;
  definition.forward = [](Call& call) { RunOnCpu(call, true); };
  definition.backward = [](Call& call) { RunOnCpu(call, false); };
  definition.adjust = [](Op& forward, Op& backward) {
    for (const Op* op : {&forward, &backward}) LetContextsWait(*op), RequestGpuWorkspace(*op);
  };
}

}  // namespace

const Registrar kSyncBatchNorm({.name = kName,
                                .backward = "_backward__contrib_SyncBatchNorm",
                                .define = Define,
                                .traits = {.fused_norm = "_mxop_fused_BatchNorm",
                                           .has_moving_statistics = true}});

}  // namespace mxop
