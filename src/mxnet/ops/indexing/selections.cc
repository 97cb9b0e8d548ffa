// The largest and the least, their indices, any and all, sorting, and running sums.
#include "kernels/indexing/select.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/maps.h"
#include "mxnet/operands/places.h"
#include "mxnet/ops/reduction/reduction.h"

namespace mxop {
namespace {

using mxnet::TShape;
using Best = FindBest::Best;

// An axis of None stands for the flattened array.
Lines LinesOf(const Call& call, Call::Array array, std::optional<int> fallback) {
  const TShape& shape = array.shape;
  const bool is_flat = FindArgument(call.attrs, "axis") ? !IsGiven(call.attrs, "axis") : !fallback;
  if (is_flat || shape.ndim() == 0)
    return {nullptr, NumberType(array.dtype), 1, int64_t(shape.Size()), 1};
  const int axis = Axis(call.attrs, shape, fallback.value_or(0));
  return {nullptr, NumberType(array.dtype), Product(shape, 0, axis), shape[axis],
          Product(shape, axis + 1, shape.ndim())};
}

// Of the first input. Take the outputs first.
Lines ReadLines(Call& call, std::optional<int> fallback = {}) {
  Lines lines = LinesOf(call, call.Input(0), fallback);
  lines.data = call.Read(0, {}, Aliasing::kApart).data;
  return lines;
}

bool HasLines(const Call& call) {
  if (IsGiven(call.attrs, "initial")) return call.Decline("it has an initial value");
  const size_t size = call.Input(0).shape.Size();
  if (size == 0 || size >> 31) return call.Decline("it is empty, or has 2^31 elements");
  return HoldsNumbers(call);
}

bool WritesLines(const Call& call) {
  return HasLines(call) && (call.requests[0] != mxnet::kAddTo || call.Decline("it adds"));
}

// Each stretch of reduced axes takes a pass, from the outermost on.
template <Best kBest>
void Reduce(Call& call) {
  if (!call.Wants(0)) return;
  const TShape &shape = call.Input(0).shape,
               &kept = call.PlanFrom<TShape>([&] { return KeptShape(call, shape); });
  if (kept.ndim() != shape.ndim()) call.GiveUp("an axis is out of range");
  void* const out = call.Write(0).data;
  cpu::Context scratch = CpuContext();
  Lines lines{call.Read(0, {}, Aliasing::kApart).data, NumberType(call.Input(0).dtype), 1, 1,
              int64_t(shape.Size())};
  const auto advance = [&](int& axis, int64_t& extent, const auto& belongs) {
    for (; axis < shape.ndim() && belongs(axis); ++axis)
      extent *= shape[axis], lines.inner /= shape[axis];
  };
  for (int axis = 0; lines.data != out; lines.length = 1) {
    advance(axis, lines.outer, [&](int each) { return kept[each] == shape[each]; });
    advance(axis, lines.length, [&](int each) { return kept[each] == 1; });
    const DType dtype = NumberType(call.Result(0).dtype);
    void* const values = lines.count() == int64_t(kept.Size())
                             ? out
                             : scratch.Allocate<char>(lines.count() * SizeOf(dtype));
    call.Run<FindBest>({lines, kBest, {values}});
    lines.data = values, lines.dtype = dtype;
  }
}

// From (dy, x, y). As in stock, each of several equal extremes gets the whole gradient.
void ReduceBackward(Call& call) {
  const TShape &shape = call.Result(0).shape,
               &kept = call.PlanFrom<TShape>([&] { return KeptShape(call, shape); });
  call.CheckGradient(call.Input(2).shape, call.Result(0).dtype);
  Map map(call, shape);
  map.Output(0, Select(map.Input(1) == map.Input(2, &kept), map.Input(0, &kept), 0));
  map.Run();
}

bool IsMappedGradient(const Call& call) {
  const auto [shape, dtype] = call.Result(0);
  if (dtype != mshadow::kFloat32 && dtype != mshadow::kFloat16)
    return call.Decline("its data is not float32 or float16");
  return IsMappable(call, shape);
}

template <Best kBest>
void FindIndex(Call& call) {
  if (!call.Wants(0)) return;
  const Tensor out = call.Write(0);
  const bool is_of_channels = call.attrs.op->name == "argmax_channel";
  const Lines lines = is_of_channels ? ReadLines(call, 1) : ReadLines(call);
  call.Run<FindBest>({lines, kBest, {nullptr, out.data, NumberType(int(out.dtype))}});
}

// The output says how many elements of each line it takes. A backward pass reads hidden indices.
template <bool kAscends>
void Sort(Call& call) {
  const bool has_values = call.requests.size() == 2;
  const bool has_indices =
      !has_values || Text(call.attrs, "ret_typ") == "both" || call.IsRecorded(1);
  Chosen chosen{has_values ? call.Write(0).data : nullptr};
  if (has_indices) {
    const Tensor indices = call.Write(has_values);
    chosen.indices = indices.data, chosen.index_dtype = indices.dtype;
  }
  const Lines lines = ReadLines(call, -1);
  call.Run<SortLines>({lines, int64_t(call.Result(0).shape.Size()) / lines.count(),
                       Flag(call.attrs, "is_ascend", kAscends), chosen});
}

void TopK(Call& call) {
  if (Text(call.attrs, "ret_typ") != "mask") return Sort<false>(call);
  if (!call.Wants(0)) return;
  const Lines lines = ReadLines(call, -1);
  const int64_t given = Number(call.attrs, "k", 1), k = given > 0 ? given : lines.length;
  Places places(lines.count() * k);
  call.Run<SortLines>({lines, k, Flag(call.attrs, "is_ascend", false), {nullptr, places.data}});
  places.Flatten(lines.outer, lines.length, lines.inner);
  Mark(call, places, 1, 0);
}

// From (dy, values, indices).
void SortBackward(Call& call) {
  const Lines lines = LinesOf(call, call.Result(0), -1);
  const DType dtype = DType(call.Input(2).dtype);
  if (lines.length > (dtype == DType::kUint8     ? 256
                      : dtype == DType::kFloat16 ? 2049
                      : dtype == DType::kFloat32 ? 1 << 24
                                                 : lines.length)) {
    Refuse(call.attrs, "dtype ", DTypeName(int(dtype)), " cannot hold the indices of ",
           lines.length, " elements");
  }
  Places places(call.Input(2).shape.Size());
  places.Find(call, 2, lines.length, Outside::kRefuse);
  places.Flatten(lines.outer, lines.length, lines.inner);
  ScatterGradient(call, 0, {1, places.Along(lines.size()), {1}});
}

template <bool kIsBackward>
void Cumsum(Call& call) {
  if (!call.Wants(0)) return;
  if (kIsBackward) call.CheckGradient(call.Result(0).shape, call.Result(0).dtype);
  const Output out = call.Write(0);
  Lines lines = LinesOf(call, call.Result(0), {});
  lines.data = call.Read(0, {}, out.adds() ? Aliasing::kApart : Aliasing::kInPlace).data;
  call.Run<RunningSums>({lines, kIsBackward, out});
}

bool KeepsDType(const Call& call) {
  const int dtype = call.Input(0).dtype;
  return HasLines(call) && ((dtype == call.Result(0).dtype && dtype != mshadow::kBool) ||
                            call.Decline("it changes the dtype"));
}

// Stock gives sort's gradient the text of the axis, and fails if there is none.
nnvm::FGradient WithDefaultAxis(const nnvm::FGradient& stock) {
  return [=](const nnvm::ObjectPtr& node, const std::vector<nnvm::NodeEntry>& heads) {
    abi::Arguments arguments = abi::ArgumentsOf(node->attrs);
    if (!arguments.emplace("axis", "-1").second) return stock(node, heads);
    const nnvm::ObjectPtr twin = abi::MakeNode(*node->op(), node->attrs.name, arguments);
    abi::LinksOf(*twin).inputs = abi::LinksOf(*node).inputs;
    const std::vector<nnvm::NodeEntry> gradients = stock(twin, heads);
    abi::NodeLinks& links = abi::LinksOf(*gradients[0].node);
    links.control_deps = {node};
    for (nnvm::NodeEntry& input : links.inputs) {
      if (input.node == twin) input.node = node;
    }
    return gradients;
  };
}

[[maybe_unused]] const bool kListed = [] {
  const auto add = [](void (*run)(Call&), bool (*supports)(const Call&),
                      std::initializer_list<const char*> names) {
    const auto define = [=](Definition& definition) {
      definition.forward = run;
      definition.supports = [=](const Call& call, int) { return supports(call); };
      definition.on_gpus = false;
      if (run == Sort<true>) definition.gradient = WithDefaultAxis(definition.gradient);
    };
    for (const char* name : names)
      Registrar({.name = name, .define = define, .feature = "selections"});
  };
  add(Reduce<Best::kLargest>, WritesLines, {"max", "_np_max"});
  add(Reduce<Best::kLeast>, WritesLines, {"min", "_np_min"});
  add(Reduce<Best::kNonzero>, WritesLines, {"_np_any"});
  add(Reduce<Best::kZero>, WritesLines, {"_np_all"});
  add(ReduceBackward, IsMappedGradient,
      {"_backward_max", "_backward_min", "_backward_np_max", "_backward_np_min"});
  add(FindIndex<Best::kLargest>, WritesLines, {"argmax", "argmax_channel", "_npi_argmax"});
  add(FindIndex<Best::kLeast>, WritesLines, {"argmin", "_npi_argmin"});
  add(Sort<true>, WritesLines, {"sort", "argsort"});
  add(TopK, WritesLines, {"topk"});
  add(SortBackward, HasLines, {"_backward_topk"});
  add(Cumsum<false>, KeepsDType, {"_np_cumsum"});
  add(Cumsum<true>, KeepsDType, {"_backward_np_cumsum"});
  return true;
}();

}  // namespace
}  // namespace mxop
