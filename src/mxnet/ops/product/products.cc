// FullyConnected and the interleaved attention operators, on the matrix kernel.
#include <cmath>

#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/maps.h"
#include "mxnet/ops/convolution/dense_choice.h"
#include "mxnet/ops/indexing/views.h"
#include "mxnet/ops/product/contraction.h"

namespace mxop {
namespace {

using mxnet::TShape;
using Operand = Matrix<const float>;

// Writes the product or adds it, as `out` asks. `product.c` has no data yet.
void Put(Call& call, const Output& out, Gemm<float> product, int64_t offset = 0) {
  if (!out.wanted()) return;
  product.c.data = static_cast<float*>(out.data) + offset;
  if (out.adds()) product.addend = product.c;
  MultiplyOn(call, product);
}

bool SuitsKernel(const Call& call) {
  for (int k = 0; k < call.input_count; ++k) {
    if (call.Input(k).shape.Size() == 0) return call.Decline("it is empty");
  }
  return call.IsAllFloat32() && HasWideVectors(call);
}

// ---- FullyConnected. The backward pass has (dy, x, weight), and gives dx, dweight and dbias.

void DenseForward(Call& call) {
  const TShape& weight = call.Input(1).shape;
  const int64_t rows = call.Input(0).shape.Size() / weight[1];
  const Output y = call.Write(0);
  Gemm<float> product{{call.ReadFloats(0), rows, weight[1]},
                      Operand{call.ReadFloats(1), weight[0], weight[1]}.Transposed(),
                      {nullptr, rows, weight[0]}};
  if (call.input_count > 2) product.addend = {call.ReadFloats(2), rows, weight[0], 0};
  Put(call, y, product);
}

void DenseBackward(Call& call) {
  const TShape& shape = call.Input(2).shape;
  const int64_t outputs = shape[0], inputs = shape[1], rows = call.Input(1).shape.Size() / inputs;
  const Output dx = call.Write(0), dweight = call.Write(1);
  const Operand dy{call.ReadFloats(0), rows, outputs};
  // dx may be written over x.
  const Operand x{static_cast<const float*>(call.Read(1).data), rows, inputs};
  Put(call, dweight, {dy.Transposed(), x, {nullptr, outputs, inputs}});
  Put(call, dx, {dy, {call.ReadFloats(2), outputs, inputs}, {nullptr, rows, inputs}});
  if (call.requests.size() < 3) return;
  Program program;
  StridedMap::Args sum(program);
  sum.space = {2, {rows, outputs}}, sum.input_count = sum.result_count = 1;
  sum.inputs[0] = {{const_cast<float*>(dy.data)}, DType::kFloat32, {outputs, 1}};
  sum.results[0] = {{call.Write(2), DType::kFloat32, {0, 1}}, program.Input(0)};
  call.Run<StridedMap>(sum);
}

bool SupportsDense(const Call& call, int data) {
  if (!SuitsKernel(call)) return false;
  const TShape& weight = call.Input(data + 1).shape;
  const int64_t rows = call.Input(data).shape.Size() / weight[1];
  if (data && call.Input(0).shape.Size() != size_t(rows * weight[0])) return false;
  if (!data && call.requests[0] == mxnet::kAddTo) return call.Decline("it adds to its output");
  if (data && !call.Wants(1)) return true;  // stock then leaves dbias unwritten too
  if (call.IsBlocked(data + 1)) return call.Decline("stock has reordered its weight");
  return BeatsStock({rows, weight[1], weight[0]}, data) ||
         call.Decline("stock's kernel is as fast for its shape");
}

void DefineDense(Definition& definition) {
  definition.forward = DenseForward;
  definition.backward = DenseBackward;
  definition.backward_data = 1;
  definition.supports = SupportsDense;
  definition.stock_overwrites = true;
  definition.on_gpus = false;
}

// ---- Attention. Each operator is y = scale * a b for each head of each sequence.

// Where an operand is among the operator's inputs. One of shape (length, batch, heads * parts *
// width) has the parts of each head side by side, such as its queries, keys and values. With no
// parts it is (batch * heads, queries, keys), as the attention is.
struct Place {
  int input, part, parts;
};

struct Attention {
  const char* name;
  Place a, b;

  bool gives_scores() const { return a.parts > 0; }
};

constexpr Attention kAttentions[] = {
    {"selfatt_qk", {0, 0, 3}, {0, 1, 3}},
    {"selfatt_valatt", {1, 0, 0}, {0, 2, 3}},
    {"encdec_qk", {0, 0, 1}, {1, 0, 2}},
    {"encdec_valatt", {1, 0, 0}, {0, 1, 2}},
};

template <class T>
Matrix<T> HeadsOf(T* data, const TShape& shape, int parts, int64_t heads) {
  if (parts == 0) return {data, shape[1], shape[2]};
  const int64_t width = shape[2] / heads / parts;
  return {data, shape[0], width, shape[1] * shape[2], 1, parts * width};
}

// `first` is where the operator's own inputs begin: the backward pass has dy before them.
void Attend(Call& call, const Attention& attention, int first) {
  const int64_t heads = Number(call.attrs, "heads", 1);
  const bool scores = attention.gives_scores();
  // A gradient's parts that the operator does not read are zeros.
  const auto is_partial = [&](int k) {
    return first && k == attention.b.input && attention.b.parts > 1;
  };
  Output outputs[2];
  for (size_t k = 0; k < call.requests.size(); ++k) {
    outputs[k] = is_partial(k) ? Zeroed(call, k) : Output(call.Write(k));
  }
  const auto operand = [&](Place place) {
    const int input = first + place.input;
    Operand matrix = HeadsOf(call.ReadFloats(input), call.Input(input).shape, place.parts, heads);
    matrix.data += place.part * matrix.columns;
    return matrix;
  };
  const Operand a = operand(attention.a), stored_b = operand(attention.b);
  const Operand b = scores ? stored_b.Transposed() : stored_b;
  const int64_t batch = call.Input(first + attention.b.input).shape[1] * heads;
  const float scale = scores ? 1 / std::sqrt(float(a.columns)) : 1;
  const auto put = [&](const Operand& left, const Operand& right, Place place) {
    const auto c = HeadsOf<float>(nullptr, call.Result(place.input).shape, place.parts, heads);
    Put(call, outputs[place.input], {left, right, c, {}, batch, scale}, place.part * c.columns);
  };
  if (!first) return put(a, b, {0, 0, !scores});
  const Operand dy = HeadsOf(call.ReadFloats(0), call.Input(0).shape, !scores, heads);
  put(dy, b.Transposed(), attention.a);
  scores ? put(dy.Transposed(), a, attention.b) : put(a.Transposed(), dy, attention.b);
}

// Stock checks few of these, and reads beyond its arrays if they do not hold.
bool SupportsAttention(const Call& call, const Attention& attention, int first) {
  const int64_t heads = Number(call.attrs, "heads", 1);
  const TShape &a = call.Input(first + attention.a.input).shape,
               &b = call.Input(first + attention.b.input).shape;
  const int64_t batch = b[1] * heads;
  const TShape y = attention.gives_scores() ? TShape{batch, a[0], b[0]}
                                            : TShape{a[1], b[1], b[2] / attention.b.parts};
  if (!attention.gives_scores() && a[0] != batch) {
    Refuse(call.attrs, "attention must have ", batch,
           " matrices, one for each head of each "
           "sequence, but has ",
           a[0]);
  }
  return SuitsKernel(call) && b[2] % (heads * attention.b.parts) == 0 &&
         (!first || call.Input(0).shape == y);
}

void DefineAttention(const Attention& attention, Definition& definition) {
  definition.parse = [stock = definition.parse](nnvm::NodeAttrs* attrs) {
    stock(attrs);
    if (Number(*attrs, "heads", 1) < 1) {
      Refuse(*attrs, "heads must be at least 1, but is ", Text(*attrs, "heads"));
    }
  };
  definition.forward = [&](Call& call) { Attend(call, attention, 0); };
  definition.backward = [&](Call& call) { Attend(call, attention, 1); };
  definition.backward_data = 1;
  definition.supports = [&](const Call& call, int first) {
    return SupportsAttention(call, attention, first);
  };
  definition.on_gpus = false;
}

const Registrar kDense({.name = "FullyConnected",
                        .backward = "_backward_FullyConnected",
                        .define = DefineDense,
                        .traits = {
                            .layouts = Layouts::kChooses, .has_weight = true, .is_layer = true}});

[[maybe_unused]] const bool kListed = [] {
  for (const Attention& attention : kAttentions) {
    const auto name = [&](const std::string& prefix) {
      return (new std::string(prefix + "_interleaved_matmul_" + attention.name))->c_str();
    };
    Registrar({.name = name("_contrib"),
               .backward = name("_backward"),
               .define = [&](Definition& each) { DefineAttention(attention, each); }});
  }
  return true;
}();

}  // namespace
}  // namespace mxop
