// SyncBatchNorm is BatchNorm on axis 1 of the batch that `ndev` contexts hold together.
//
// It stays a stateful operator, as stock's is, since only those can finish after they return.
#include <atomic>
#include <cstring>
#include <future>

#include "mxnet/abi/cpu_resources.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/arrays.h"
#include "mxnet/binding/gpu.h"
#include "mxnet/binding/rendezvous.h"
#include "mxnet/ops/batch_norm.h"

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
using Participants = std::vector<Participant>;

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

// One copy of a layer, from a forward pass to its backward pass.
struct Replica {
  static constexpr char kMark = 0;

  const void* mark = &kMark;  // stock's state starts with another pointer
  nnvm::ObjectPtr node;       // for its attrs
  NDArray invstd;
  uint64_t meeting = 0;  // at which the last forward pass shared its statistics, if it did

  static Replica* In(const OpStatePtr& state) {
    return state.get_state<const void*>() == &kMark ? &state.get_state<Replica>() : nullptr;
  }
};

Replica& ReplicaOf(const Participant& participant) {
  return *Replica::In(*static_cast<OpStatePtr*>(participant.state.get()));
}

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

void Forward(Replica& replica, const OpContext& context, CpuArrays arrays) {
  const NDArray variance = arrays.outputs[kInvstd];
  replica.invstd = arrays.outputs[kInvstd] =
      NDArray(variance.shape(), variance.ctx(), false, variance.dtype());
  arrays.requests = FillingGamma(arrays.requests);
  PerformOnCpu(BatchNormGivingVariance(OutputOf(variance, mxnet::kWriteTo).data),
               replica.node->attrs, context, arrays);
}

void Backward(const Replica& replica, const OpContext& context, CpuArrays arrays) {
  if (replica.invstd.is_none()) Refuse(replica.node->attrs, "backward needs a forward pass first");
  arrays.inputs[kSavedInvstd] = replica.invstd;
  PerformOnCpu(BatchNorm().backward, replica.node->attrs, context, arrays);
}

// ---- Several contexts. Each runs the pass on the whole batch, and keeps its own rows.

class WholeBatch {
 public:
  WholeBatch(const Participants& all, int data) : first_rows_{0} {
    const NDArray& first = all.front().arrays.inputs[data];
    for (const Participant& each : all) {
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

  // With zeros for all but participant `only`, if that is given.
  NDArray Gather(const Participants& all, int input, int only = -1) const {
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
        std::memcpy(RowsOf(whole, i), DataOf(part.IsMKLDNNData() ? part.Reorder2Default() : part),
                    bytes);
      }
    }
    return whole;
  }

  // Runs pass(arrays) with a first output for the whole batch, of which participant i gets its
  // rows.
  template <class PassOnArrays>
  void RunFor(int i, CpuArrays arrays, PassOnArrays&& pass) const {
    const Output own = OutputOf(arrays.outputs[0], arrays.requests[0]);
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

void ForwardTogether(const Participants& all) {
  static std::atomic<uint64_t> meetings = 0;
  const uint64_t meeting = ++meetings;
  const WholeBatch batch(all, kData);
  const NDArray x = batch.Gather(all, kData);
  for (size_t i = 0; i < all.size(); ++i) {
    ReplicaOf(all[i]).meeting = meeting;
    batch.RunFor(i, all[i].arrays, [&](CpuArrays arrays) {
      arrays.inputs[kData] = x;
      Forward(ReplicaOf(all[i]), all[i].context, arrays);
    });
  }
}

void BackwardTogether(const Participants& all) {
  const WholeBatch batch(all, kX);
  const NDArray x = batch.Gather(all, kX), dy = batch.Gather(all, kDy);
  for (size_t i = 0; i < all.size(); ++i) {
    CpuArrays own = all[i].arrays;
    own.inputs[kX] = x;
    batch.RunFor(i, own, [&](CpuArrays arrays) {
      arrays.inputs[kDy] = dy;
      arrays.requests[kGamma] = arrays.requests[kBeta] = mxnet::kNullOp;
      Backward(ReplicaOf(all[i]), all[i].context, arrays);
    });
    // gamma and beta get only this context's share, since the trainer adds them up.
    own.inputs[kDy] = batch.Gather(all, kDy, i);
    own.requests[kData] = mxnet::kNullOp;
    OpContext without_update = all[i].context;
    without_update.is_train = false;
    Backward(ReplicaOf(all[i]), without_update, own);
  }
}

void JoinOthers(const OpStatePtr& state, bool is_forward, const OpContext& context,
                const CpuArrays& arrays, bool are_lent) {
  const Replica& replica = *Replica::In(state);
  const NodeAttrs& attrs = replica.node->attrs;
  if (are_lent) {
    const dmlc::Error error(attrs.op->name + ": data must be dense when ndev is above 1");
    AnnounceFailure({state.get_var()}, error);
    throw error;
  }
  if (dmlc::GetEnv("MXNET_ENGINE_TYPE", std::string()) == "NaiveEngine") {
    Refuse(attrs, "ndev is ", ContextCount(attrs), ", but NaiveEngine runs one context at a time");
  }
  const std::string layer = "the layer with key '" + *FindArgument(attrs, "key") + "'";
  const std::string key =
      is_forward ? layer : "backward pass " + std::to_string(replica.meeting) + " of " + layer;
  const void* identity = DataOf(arrays.inputs[(is_forward ? 0 : kForwardInputs) + kMovingMean]);
  Participant participant{identity,
                          &attrs,
                          state.get_var(),
                          context,
                          arrays,
                          context.async_on_complete,
                          std::make_shared<OpStatePtr>(state)};
  const auto work = is_forward ? ForwardTogether : BackwardTogether;
  if (FinishesLater(attrs)) return Meet(key, ContextCount(attrs), participant, work);

  const auto failure = std::make_shared<std::promise<std::string>>();
  participant.finish = [=](const dmlc::Error* error) {
    failure->set_value(error ? error->what() : "");
  };
  std::future<std::string> finished = failure->get_future();
  Meet(key, ContextCount(attrs), participant, work);
  if (const std::string message = finished.get(); !message.empty()) throw dmlc::Error(message);
}

// ---- The kernels

// `are_lent` arrays are the dense copies of sparse ones, which do not outlast the call.
void RunOnCpu(const OpStatePtr& state, bool is_forward, const OpContext& context, CpuArrays arrays,
              bool are_lent) {
  Replica& replica = *Replica::In(state);
  const NodeAttrs& attrs = replica.node->attrs;
  if (is_forward)
    replica.meeting = 0;
  else
    arrays.inputs = WithBeta(std::move(arrays.inputs));
  const bool shares = is_forward ? ContextCount(attrs) > 1 && context.is_train &&
                                       !Flag(attrs, "use_global_stats", false)
                                 : replica.meeting != 0;
  if (shares) return JoinOthers(state, is_forward, context, arrays, are_lent);
  is_forward ? Forward(replica, context, arrays) : Backward(replica, context, arrays);
  if (FinishesLater(attrs)) context.async_on_complete();
}

// What stock's kernel gets on a CPU, if its own forward pass ran before mxop was loaded.
std::vector<TBlob> PlainBlobs(std::vector<NDArray>& arrays, bool are_written) {
  std::vector<TBlob> blobs;
  for (NDArray& array : arrays) {
    if (array.IsMKLDNNData())
      are_written ? abi::MakePlainInPlace(array) : void(array = array.Reorder2Default());
    blobs.push_back(array.data());
  }
  return blobs;
}

void SetKernels(const Op& op, bool is_forward) {
  const Usage usage(std::string(kName) + (is_forward ? "" : " backward"));
  const auto stock = abi::GetAttribute<mxnet::FStatefulCompute>(op, "FStatefulCompute<cpu>");
  const auto on_cpu = [=](const OpStatePtr& state, const OpContext& context, CpuArrays arrays,
                          bool are_lent) {
    usage.Count(Replica::In(state) ? nullptr : "its forward pass ran before mxop was loaded");
    if (Replica::In(state))
      return RunOnCpu(state, is_forward, context, std::move(arrays), are_lent);
    stock(state, context, PlainBlobs(arrays.inputs, false), arrays.requests,
          PlainBlobs(arrays.outputs, true));
  };
  abi::SetAttribute<mxnet::FStatefulComputeEx>(
      op, "FStatefulComputeEx<cpu>",
      [=](const auto& state, const auto& context, const auto& inputs, const auto& requests,
          const auto& outputs) { on_cpu(state, context, {inputs, requests, outputs}, false); });
  abi::SetAttribute<mxnet::FStatefulCompute>(
      op, "FStatefulCompute<cpu>",
      [=](const auto& state, const auto& context, const auto& inputs, const auto& requests,
          const auto& outputs) {
        on_cpu(state, context, {AsArrays(inputs), requests, AsArrays(outputs)}, true);
      });

  // One GPU runs mxop_batch_norm's kernels, and the hidden variance is then invstd.
  const auto stock_gpu = abi::GetAttribute<mxnet::FStatefulCompute>(op, "FStatefulCompute<gpu>");
  const auto own_gpu = abi::GetAttribute<mxnet::FCompute>(
      *Op::Get(is_forward ? "mxop_batch_norm" : "_backward_mxop_batch_norm"), "FCompute<gpu>");
  abi::SetAttribute<mxnet::FStatefulCompute>(
      op, "FStatefulCompute<gpu>",
      [=](const auto& state, const auto& context, const auto& inputs, const auto& requests,
          const auto& outputs) {
        const Replica* replica = Replica::In(state);
        usage.Count(replica      ? nullptr
                    : UsesGpus() ? "it spans several GPUs, or gives its variance on one"
                                 : "MXOP_GPU is off");
        if (!replica) return stock_gpu(state, context, inputs, requests, outputs);
        own_gpu(replica->node->attrs, context, is_forward ? inputs : WithBeta(inputs),
                is_forward ? FillingGamma(requests) : requests, outputs);
      });
  RequestGpuWorkspace(op);

  abi::SetAttribute(op, "TIsMKLDNN", true);
  abi::SetAttribute<mxnet::FExecType>(op, "FExecType", [](const NodeAttrs& attrs) {
    return FinishesLater(attrs) ? mxnet::ExecType::kAsync : mxnet::ExecType::kSync;
  });
  abi::SetAttribute<mxnet::FInferStorageType>(
      op, "FInferStorageType",
      [](const NodeAttrs& attrs, int device, mxnet::DispatchMode* mode, std::vector<int>* in,
         std::vector<int>* out) {
        const bool on_cpu = device == mshadow::cpu::kDevMask;
        // This is the last word that we get before MXNet hands a graph its resources.
        if (on_cpu && ContextCount(attrs) > 1) SeparateCpuResources();
        bool is_dense = true;
        for (std::vector<int>* storages : {in, out}) {
          for (int& storage : *storages) {
            if (storage == mxnet::kUndefinedStorage) storage = mxnet::kDefaultStorage;
            is_dense &= storage == mxnet::kDefaultStorage;
          }
        }
        using Mode = mxnet::DispatchMode;
        *mode = !is_dense ? Mode::kFComputeFallback : on_cpu ? Mode::kFComputeEx : Mode::kFCompute;
        return true;
      });
}

// mxop_batch_norm's parser refuses `ndev` and `key`.
nnvm::ObjectPtr BatchNormNode(const NodeAttrs& attrs) {
  abi::Arguments arguments = abi::ArgumentsOf(attrs);
  arguments.erase("ndev"), arguments.erase("key");
  arguments["cudnn_off"] = "True";
  return abi::MakeNode(*Op::Get("mxop_batch_norm"), attrs.name, arguments);
}

void MakeStateful(Op& forward, Op& backward) {
  const auto create_stock = abi::GetAttribute<mxnet::FCreateOpState>(forward, "FCreateOpState");
  abi::SetAttribute<mxnet::FCreateOpState>(
      forward, "FCreateOpState",
      [=](const NodeAttrs& attrs, mxnet::Context context, const mxnet::ShapeVector& shapes,
          const std::vector<int>& dtypes) {
        const bool on_gpu = context.dev_mask() == mshadow::gpu::kDevMask;
        if (on_gpu &&
            (!UsesGpus() || ContextCount(attrs) > 1 || Flag(attrs, "output_mean_var", false))) {
          return create_stock(attrs, context, shapes, dtypes);
        }
        if (ContextCount(attrs) > 1) SeparateCpuResources();
        const auto replica = std::make_shared<Replica>();
        replica->node = on_gpu ? BatchNormNode(attrs)
                               : abi::MakeNode(*attrs.op, attrs.name, abi::ArgumentsOf(attrs));
        const std::vector<int> float32(dtypes.size(), int(DType::kFloat32));
        return abi::StateBeside(create_stock(attrs, context, shapes, float32), replica);
      });
  SetKernels(forward, true);
  SetKernels(backward, false);
}

void Define(Definition& definition) {
  definition.infer_shape = BatchNorm().infer_shape;
  definition.infer_type = BatchNorm().infer_type;
  definition.adjust = MakeStateful;
}

}  // namespace

const Listed kSyncBatchNorm({kName, nullptr, "_backward__contrib_SyncBatchNorm", nullptr, Define});

}  // namespace mxop
