// Operators that stock spends on moving elements or writing zeros, one at a time on one thread.
#include "ops/copies.h"
#include "core/visit.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"

namespace mxop {
namespace {

bool HasKnownDType(Call::Array array) {
  return IsFloat(DType(array.dtype)) || IsInteger(DType(array.dtype));
}

// ---- Concat, whose backward pass has the inputs (dy, x...) and the outputs (dx...)

template <bool kIsBackward>
Call::Array WholeOf(const Call& call) {
  return kIsBackward ? call.Input(0) : call.Result(0);
}

template <bool kIsBackward>
Call::Array PartOf(const Call& call, int part) {
  return kIsBackward ? call.Result(part) : call.Input(part);
}

// Stock's backward pass ends the process if a part begins or ends inside one of MKLDNN's blocks.
bool CutsABlock(const Call& call) {
  constexpr int kWidestBlock = 16;  // channels
  if (!call.IsBlocked(0) || call.Input(0).shape.ndim() < 2) return false;
  for (size_t part = 0; part < call.requests.size(); ++part) {
    const int64_t channels = call.Result(part).shape[1];
    if (channels != call.Input(0).shape[1] && channels % kWidestBlock != 0) return true;
  }
  return false;
}

template <bool kIsBackward>
bool SupportsConcat(const Call& call, int) {
  const Call::Array whole = WholeOf<kIsBackward>(call);
  const DType dtype = DType(whole.dtype);
  const int rank = whole.shape.ndim();
  const bool suits_mkldnn =
      (rank == 2 || rank == 4) && (dtype == DType::kFloat32 || dtype == DType::kBfloat16);
  if (suits_mkldnn && !(kIsBackward && CutsABlock(call))) {
    return call.Decline("MKLDNN is as fast on two or four axes");
  }
  if (!HasKnownDType(whole) || rank < 1 || whole.shape.Size() == 0) return false;
  const auto& requests = call.requests;
  if (dtype != DType::kFloat32 && std::count(requests.begin(), requests.end(), mxnet::kAddTo)) {
    return false;
  }
  // A head gradient may be any array.
  const int axis = Axis(call.attrs, whole.shape, 1, "dim");
  int64_t length = 0;
  for (int index = 0; index < call.input_count - kIsBackward; ++index) {
    const Call::Array part = PartOf<kIsBackward>(call, index);
    if (part.dtype != whole.dtype || part.shape.ndim() != rank) return false;
    for (int other = 0; other < rank; ++other) {
      if (other != axis && part.shape[other] != whole.shape[other]) return false;
    }
    length += part.shape[axis];
  }
  return length == whole.shape[axis];
}

template <bool kIsBackward>
void Concatenate(Call& call) {
  const auto [shape, dtype] = WholeOf<kIsBackward>(call);
  const int64_t rows = Product(shape, 0, Axis(call.attrs, shape, 1, "dim"));
  const int64_t stride = shape.Size() / rows;
  // What is written loses its MKLDNN layout first, as an input may be the same array.
  std::vector<Output> outputs;
  for (size_t k = 0; k < call.requests.size(); ++k) outputs.push_back(call.Write(k));
  if (!kIsBackward && !outputs[0].wanted()) return;
  char* place = static_cast<char*>(kIsBackward ? call.Read(0).data : outputs[0].data);
  std::vector<RowCopy> copies;
  for (int part = 0; part < call.input_count - kIsBackward; ++part) {
    const int64_t size = PartOf<kIsBackward>(call, part).shape.Size(), width = size / rows;
    if (!kIsBackward) {
      const Output to{place, outputs[0].request};
      copies.push_back(
          {call.Read(part, {}, Aliasing::kApart).data, width, to, stride, width, size});
    } else if (call.Wants(part)) {
      copies.push_back({place, stride, outputs[part], width, width, size});
    }
    place += width * SizeOf(DType(dtype));
  }
  call.Run<CopyRows>({DType(dtype), copies.data(), int64_t(copies.size())});
}

template <bool kIsBackward>
void DefineConcat(Definition& definition) {
  definition.forward = Concatenate<kIsBackward>;
  definition.supports = SupportsConcat<kIsBackward>;
  definition.on_gpus = false;
}

// ---- The gradient of pick, from (dy, indices). All threads write its zeros, and stock's kernel
// adds the rest.

void DefinePickBackward(Definition& definition) {
  const auto stock =
      abi::GetAttribute<mxnet::FCompute>(*nnvm::Op::Get("_backward_pick"), "FCompute<cpu>");
  definition.supports = [](const Call& call, int) {
    if (call.requests[0] != mxnet::kWriteTo) return call.Decline("it has no zeros to write");
    return HasKnownDType(call.Result(0)) && call.Result(0).shape.Size() > 0;
  };
  definition.forward = [stock](Call& call) {
    const auto blob = [](void* data, Call::Array array) {
      return mxnet::TBlob(data, array.shape, mshadow::cpu::kDevMask, array.dtype);
    };
    const auto input = [&](int k) { return blob(call.Read(k).data, call.Input(k)); };
    const mxnet::TBlob dx = blob(call.Write(0).data, call.Result(0));
    call.Run<FillWithZeros>({dx.dptr_, int64_t(dx.Size()) * SizeOf(DType(dx.type_flag_))});
    stock(call.attrs, call.context, {input(0), input(1)}, {mxnet::kAddTo}, {dx});
  };
  definition.on_gpus = false;
}

Operator Copying(const char* name, void (*define)(Definition&)) {
  return {name, nullptr, nullptr, "", define, true, "copies"};
}

const Registrar kConcat(Copying("Concat", DefineConcat<false>));
const Registrar kRnnConcat(Copying("_rnn_param_concat", DefineConcat<false>));
const Registrar kConcatBackward(Copying("_backward_Concat", DefineConcat<true>));
const Registrar kPickBackward(Copying("_backward_pick", DefinePickBackward));

}  // namespace
}  // namespace mxop
