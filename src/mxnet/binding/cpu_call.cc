#include "mxnet/binding/cpu_call.h"

#include <algorithm>
#include <cstring>
#include <list>

#include "core/overlap.h"
#include "cpu/strided/strided.h"
#include "mxnet/binding/stock.h"

namespace mxop {
namespace {

using mxnet::NDArray;
using mxnet::OpContext;
using mxnet::OpReqType;
using mxnet::TShape;
using nnvm::NodeAttrs;

bool ShareMemory(const NDArray& a, const NDArray& b) {
  const void *of_a = abi::AddressOf(a), *of_b = abi::AddressOf(b);
  return of_a && of_b && Overlap(of_a, BytesOf(a), of_b, BytesOf(b));
}

Tensor TensorOf(const NDArray& array, Output memory, const Layout& layout) {
  return {memory, DTypeOf(array), ShapeOf(array.shape()), layout};
}

// Dense arrays, in any of MKLDNN's layouts.
class CpuCall final : public Call {
 public:
  CpuCall(const NodeAttrs& attrs, const OpContext& context, const std::vector<NDArray>& inputs,
          const std::vector<OpReqType>& requests, const std::vector<NDArray>& outputs,
          bool are_temporary)
      : Call(attrs, context, requests, inputs.size()),
        inputs_(inputs),
        outputs_(outputs),
        are_temporary_(are_temporary) {}

  ~CpuCall() {
    if (!has_given_up_) return;
    recycled_.Clear();
    // Stock expects an output that it overwrites to come plain.
    for (size_t k = 0; k < outputs_.size(); ++k) {
      if (requests[k] == mxnet::kWriteTo && !outputs_[k].IsView()) SetLayout(outputs_[k], {});
    }
  }

  CpuArrays Arrays() const { return {inputs_, requests, outputs_, are_temporary_}; }

  bool HasSparse() const {
    return std::any_of(inputs_.begin(), inputs_.end(), IsSparse) ||
           std::any_of(outputs_.begin(), outputs_.end(), IsSparse);
  }

  Array Input(int input) const override { return {At(input).shape(), At(input).dtype()}; }
  Array Result(int output) const override {
    return {outputs_[output].shape(), outputs_[output].dtype()};
  }
  const void* AddressOf(int input) const override { return DataOf(inputs_[input]); }
  abi::Memory MemoryOfResult(int output) const override { return abi::MemoryOf(outputs_[output]); }
  bool IsBlocked(int input) const override { return At(input).IsMKLDNNData(); }
  std::optional<Layout> LayoutOfInput(int input) const override { return LayoutOf(At(input)); }

  Tensor Modify(int input) override {
    return TensorOf(inputs_[input], PlainOutput(inputs_[input], mxnet::kWriteTo), {});
  }

  Tensor Read(int input, const Layout& layout, Aliasing aliasing) override {
    return TensorOf(At(input), {Stage(At(input), layout, aliasing)}, layout);
  }

  void RunStock(const StockKernels& stock, int inputs) override {
    std::vector<NDArray> given;
    for (int i = 0; i < inputs; ++i) given.push_back(At(i));
    RunOnBlobs(&attrs, given, requests, outputs_,
               [&](const auto&... blobs) { stock.cpu(attrs, context, blobs...); });
  }

  const NDArray& At(int input) const {
    return input == 0 && gradient_ ? *gradient_ : inputs_[input];
  }

 private:
  // Whether an output's memory holds values that are still needed.
  bool HoldsData(const NDArray& out, OpReqType request) const {
    const auto is_out = [&](const NDArray& input) {
      return !input.is_none() && (input.var() == out.var() || ShareMemory(input, out));
    };
    return request == mxnet::kAddTo || out.IsView() ||
           std::any_of(inputs_.begin(), inputs_.end(), is_out);
  }

  Tensor Take(int output, OpReqType request, const Layout& wanted) override {
    const NDArray& out = outputs_[output];
    if (request == mxnet::kNullOp) return TensorOf(out, {}, wanted);
    if (request != mxnet::kAddTo) recycled_.Allocate(out);
    const Layout layout = may_write_blocked ? wanted : Layout();
    if (LayoutOf(out) != layout) {
      if (HoldsData(out, request)) return TensorOf(out, PlainOutput(out, request), {});
      SetLayout(out, layout);
    }
    return TensorOf(out, {DataOf(out), RequestOf(request)}, layout);
  }

  // Returns memory that holds the input as Read promises.
  void* Stage(const NDArray& input, const Layout& layout, Aliasing aliasing) {
    std::optional<Layout> own = LayoutOf(input);
    if (own && layout.plain() && own->IsAsIfPlain(ShapeOf(input.shape()))) own = layout;
    if (!own) return Stage(copies_.emplace_back(AsPlain(input)), layout, aliasing);

    const NDArray& out = outputs_[0];
    const bool is_apart = aliasing == Aliasing::kAny || !Wants(0) || !ShareMemory(input, out);
    const bool in_place = aliasing == Aliasing::kInPlace && Wants(0);
    if (own == layout && (is_apart || (in_place && DataOf(input) == DataOf(out)))) {
      return DataOf(input);
    }

    NDArray target = out;
    if (!in_place || HoldsData(out, requests[0]) || std::exchange(output_holds_input_, true)) {
      target = copies_.emplace_back(input.shape(), input.ctx(), true, input.dtype());
      recycled_.Allocate(target);
      SetLayout(target, layout);
    }
    if (own == layout) return std::memcpy(DataOf(target), DataOf(input), BytesOf(input));
    if (layout.plain() && own->blocks.empty()) {
      // MKLDNN takes several times as long to move the channels from last to first.
      Space space{input.shape().ndim(), {}};
      StridedArray from{{DataOf(input)}, DTypeOf(input), {}};
      std::copy_n(input.shape().begin(), space.rank, space.extents.begin());
      std::copy_n(own->strides.begin(), space.rank, from.strides.begin());
      Run<StridedCopy>(
          {space, from, {{DataOf(target), Request::kWrite}, from.dtype, space.DenseStrides()}});
    } else {
      target.CopyFrom(*input.GetMKLDNNData());
      abi::FlushMkldnn();
    }
    return DataOf(target);
  }

  void ReshapeGradient(const TShape& shape) override { gradient_ = inputs_[0].Reshape(shape); }

  const std::vector<NDArray>& inputs_;
  const std::vector<NDArray>& outputs_;
  const bool are_temporary_;
  std::optional<NDArray> gradient_;
  std::list<NDArray> copies_;
  RecycledArrays recycled_;
  bool output_holds_input_ = false;
};

}  // namespace

CpuArrays ArraysOf(const Call& call) { return static_cast<const CpuCall&>(call).Arrays(); }

const NDArray& InputOf(const Call& call, int input) {
  return static_cast<const CpuCall&>(call).At(input);
}

bool HasSparseArrays(const Call& call) { return static_cast<const CpuCall&>(call).HasSparse(); }

void PerformOnCpu(const Pass& pass, const NodeAttrs& attrs, const OpContext& context,
                  const CpuArrays& arrays, const Fused& fused, bool may_write_blocked) {
  CpuCall call(attrs, context, arrays.inputs, arrays.requests, arrays.outputs,
               arrays.are_temporary);
  call.fused = fused;
  call.may_write_blocked = may_write_blocked;
  call.Perform(pass);
}

bool ServeOnCpu(const Service& service, const Usage& usage, const NodeAttrs& attrs,
                const mxnet::OpStatePtr* state, const OpContext& context,
                const std::vector<NDArray>& inputs, const std::vector<OpReqType>& requests,
                const std::vector<NDArray>& outputs, bool are_temporary) {
  CpuCall call(attrs, context, inputs, requests, outputs, are_temporary);
  if (!service.takes_sparse && call.HasSparse()) {
    usage.Count("an array is sparse");
    return false;
  }
  call.state = state;
  return service.Serve(call, usage);
}

}  // namespace mxop
