// Operators that stay stock's, but for one part that is slow or wrong there.
#include <map>

#include "cpu/simd.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/ops/indexing/views.h"

namespace mxop {
namespace {

// From (dy, indices). All threads write its zeros, and stock's kernel adds the rest.
void DefinePickBackward(Definition& definition) {
  const auto stock =
      abi::GetAttribute<mxnet::FCompute>(*nnvm::Op::Get("_backward_pick"), "FCompute<cpu>");
  definition.supports = [](const Call& call, int) {
    if (call.requests[0] != mxnet::kWriteTo) return call.Decline("it has no zeros to write");
    return IsFloat(DType(call.Result(0).dtype)) && call.Result(0).shape.Size() > 0;
  };
  definition.forward = [stock](Call& call) {
    const auto blob = [](void* data, Call::Array array) {
      return mxnet::TBlob(data, array.shape, mshadow::cpu::kDevMask, array.dtype);
    };
    const auto input = [&](int k) { return blob(call.Read(k).data, call.Input(k)); };
    const mxnet::TBlob dx = blob(Zeroed(call, 0).data, call.Result(0));
    stock(call.attrs, call.context, {input(0), input(1)}, {mxnet::kAddTo}, {dx});
  };
  definition.on_gpus = false;

  // Stock takes an empty index for one of unknown shape, and then ends the process.
  const nnvm::Op& pick = *nnvm::Op::Get("pick");
  const auto forward = abi::GetAttribute<mxnet::FCompute>(pick, "FCompute<cpu>");
  abi::SetAttribute<mxnet::FCompute>(
      pick, "FCompute<cpu>",
      [forward](const nnvm::NodeAttrs& attrs, const auto& context, const auto& in,
                const auto& requests, const auto& out) {
        if (in[1].Size() != out[0].Size() || (out[0].Size() && !in[1].dptr_)) {
          Refuse(attrs, "index must have ", out[0].Size(), " elements, but is empty");
        }
        forward(attrs, context, in, requests, out);
      });
}

// From (dy, indices). Stock sums in float16, where 2048 + 1 is 2048.
void AddEmbeddingGradient(Call& call) {
  Zeroed(call, 0);  // the indices have none
  const auto [shape, dtype] = call.Result(1);
  const Output out = Zeroed(call, 1);
  if (!out.wanted()) return;
  const int64_t rows = shape[0], width = shape[1];
  const Half* dy = static_cast<const Half*>(call.Read(0).data);
  const Tensor indices = call.Read(1);
  std::map<int64_t, std::vector<double>> sums;
  const auto add_all = [&](auto element) {
    for (int64_t i = 0; i < indices.shape.size(); ++i, dy += width) {
      const double index =
          cpu::Convert<double>(static_cast<const decltype(element)*>(indices.data)[i]);
      std::vector<double>& sum = sums[index > 0 ? std::min<double>(index, rows - 1) : 0];
      sum.resize(width);
      for (int64_t k = 0; k < width; ++k) sum[k] += cpu::Convert<float>(dy[k]);
    }
  };
  IsFloat(indices.dtype) ? VisitFloat(indices.dtype, add_all)
                         : VisitInteger(indices.dtype, add_all);
  for (const auto& [row, sum] : sums) {
    Half* const to = static_cast<Half*>(out.data) + row * width;
    for (int64_t k = 0; k < width; ++k)
      to[k] = cpu::Convert<Half>(cpu::Convert<float>(to[k]) + sum[k]);
  }
}

void DefineEmbeddingBackward(Definition& definition) {
  definition.supports = [](const Call& call, int) {
    const Call::Array dy = call.Input(0), weight = call.Result(1);
    if (dy.dtype != mshadow::kFloat16)
      return call.Decline("stock's is right, as it is not float16");
    return weight.dtype == dy.dtype &&
           dy.shape.Size() == call.Input(1).shape.Size() * weight.shape[1];
  };
  definition.forward = AddEmbeddingGradient;
  definition.on_gpus = false;
}

const Registrar kPickBackward({.name = "_backward_pick",
                               .define = DefinePickBackward,
                               .feature = "copies"});
const Registrar kEmbeddingBackward({.name = "_backward_Embedding",
                                    .define = DefineEmbeddingBackward,
                                    .feature = "sums"});

}  // namespace
}  // namespace mxop
