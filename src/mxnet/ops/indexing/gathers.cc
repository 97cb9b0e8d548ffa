// Operators that read or write an array at the places that another one gives.
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/cpu_call.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/places.h"

namespace mxop {
namespace {

using mxnet::TShape;

// Each gradient has the inputs (dy, indices). So the indices come second in both passes, but for
// Embedding's forward one.
constexpr int kIndices = 1;

Outside ModeOf(const Call& call) {
  const std::string_view mode = Text(call.attrs, "mode");
  return mode == "wrap" ? Outside::kWrap : mode == "raise" ? Outside::kRefuse : Outside::kClip;
}

const TShape& TableOf(const Call& call, bool is_backward) {
  return is_backward ? call.Result(0).shape : call.Input(0).shape;
}

void Move(Call& call, bool is_backward, const Selection& selection) {
  is_backward ? ScatterGradient(call, 0, selection) : GatherFrom(call, 0, selection);
}

void Take(Call& call, bool is_backward) {
  const TShape& table = TableOf(call, is_backward);
  const int axis = Axis(call.attrs, table, 0);
  Places places(call.Input(kIndices).shape.Size());
  places.Find(call, kIndices, table[axis], ModeOf(call));
  Move(call, is_backward, AlongAxis(table, axis, places));
  if (is_backward) Zeroed(call, kIndices);
}

// One element of each line along the axis.
void Pick(Call& call, bool is_backward) {
  const TShape& table = TableOf(call, is_backward);
  const int axis = Axis(call.attrs, table, -1);
  const int64_t outer = Product(table, 0, axis), inner = Product(table, axis + 1, table.ndim());
  Places places(outer * inner);
  places.Find(call, kIndices, table[axis], ModeOf(call));
  places.Flatten(outer, table[axis], inner);
  Move(call, is_backward, {1, places.Along(table.Size()), {1}});
}

// The gradient has a row for each place that occurs.
void ScatterToRowSparse(Call& call, Places& places) {
  const mxnet::NDArray gradient = ArraysOf(call).outputs[1];
  if (!call.Wants(1)) return;
  if (call.requests[1] == mxnet::kAddTo)
    Refuse(call.attrs, "a row-sparse gradient must have grad_req 'write', but has 'add'");
  const int64_t width = gradient.shape()[1];
  call.CheckGradient(TShape({places.count, width}), gradient.dtype());
  const int64_t rows = places.BecomeRowsOf(gradient);
  if (rows == 0) return;
  call.Run<Scatter>({{1, places.Along(rows), {width}},
                     DTypeOf(gradient),
                     call.Read(0).data,
                     {gradient.data().dptr_, Request::kWrite}});
}

// The weights are the second input, and their gradient is the second output.
void Embedding(Call& call, bool is_backward) {
  const TShape& table = is_backward ? call.Result(1).shape : call.Input(1).shape;
  Places places(call.Input(is_backward).shape.Size());
  places.Find(call, is_backward, table[0], Outside::kClip);
  if (!is_backward) return GatherFrom(call, 1, AlongAxis(table, 0, places));
  Flag(call.attrs, "sparse_grad", false) ? ScatterToRowSparse(call, places)
                                         : ScatterGradient(call, 1, AlongAxis(table, 0, places));
  Zeroed(call, 0);
}

// Row k of the indices is for the table's axis k.
template <class Use>
void WithPlacesNd(Call& call, int input, const TShape& table, Use use) {
  const TShape& indices = call.Input(input).shape;
  const int axes = indices[0];
  Places places(Product(indices, 1, indices.ndim()));
  if (axes == 0) std::fill_n(places.data, places.count, 0);
  for (int axis = 0; axis < axes; ++axis)
    places.Find(call, input, table[axis], Outside::kAsInPython, axis, "IndexError: ");
  use(Selection{1, places.Along(Product(table, 0, axes)), {Product(table, axes, table.ndim())}});
}

void GatherNd(Call& call, bool is_backward) {
  WithPlacesNd(call, kIndices, TableOf(call, is_backward),
               [&](const Selection& selection) { Move(call, is_backward, selection); });
}

// The inputs end with the values and the indices. Before them may come an array to start from.
void ScatterNd(Call& call, bool) {
  const int values = call.input_count - 2;
  const TShape& table = call.Result(0).shape;
  if (!call.Wants(0)) return;
  WithPlacesNd(call, values + 1, table, [&](const Selection& selection) {
    const Tensor out = call.Write(0);
    const DType dtype = NumberType(int(out.dtype));
    const void* const dense = call.Read(values, {}, Aliasing::kApart).data;
    if (values == 0) return call.Run<Scatter>({selection, dtype, dense, out, out.adds()});
    if (call.AddressOf(0) != out.data) GatherFrom(call, 0, {1, {1}, {out.shape.size()}});
    call.Run<Scatter>({selection, dtype, dense, {out.data, Request::kAdd}, false});
  });
}

void OneHot(Call& call, bool) {
  const TShape& shape = call.Result(0).shape;
  if (!call.Wants(0) || shape.Size() == 0) return;
  Places places(call.Input(0).shape.Size());
  places.Find(call, 0, shape[shape.ndim() - 1], Outside::kSkip);
  places.Flatten(places.count, shape[shape.ndim() - 1], 1);
  Mark(call, places, AnyNumber(call.attrs, "on_value", 1), AnyNumber(call.attrs, "off_value", 0));
}

[[maybe_unused]] const bool kListed = [] {
  using Function = void (*)(Call&, bool is_backward);
  const auto add = [](Function run, const char* name, const char* backward = nullptr) {
    for (const char* each : {name, backward}) {
      if (!each) continue;
      const auto define = [=](Definition& definition) {
        definition.forward = [=](Call& call) { run(call, each == backward); };
        definition.supports = [](const Call& call, int) { return HoldsNumbers(call); };
        definition.takes_sparse = run == Embedding && each == backward;
        definition.on_gpus = false;
      };
      Registrar({.name = each, .define = define, .feature = "gathers"});
    }
  };
  add(Take, "take", "_backward_take");
  add(Pick, "pick", "_backward_pick");
  add(Embedding, "Embedding", "_backward_Embedding");
  add(GatherNd, "gather_nd", "_backward_gather_nd");
  add(ScatterNd, "scatter_nd");
  add(ScatterNd, "_scatter_set_nd");
  add(OneHot, "one_hot");
  return true;
}();

}  // namespace
}  // namespace mxop
