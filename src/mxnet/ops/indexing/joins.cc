// concat, stack and split. Each one's gradient is the opposite copy.
#include "mxnet/ops/indexing/joins.h"

#include "core/visit.h"
#include "cpu/strided/strided.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/images.h"

namespace mxop {
namespace {

using mxnet::TShape;

struct Form {
  bool joins;             // the inputs into the first output, or else splits the first input
  const char* axis_name;  // null for hstack and the like, which fall back on the last axis
  int default_axis;

  Call::Array Whole(const Call& call) const { return joins ? call.Result(0) : call.Input(0); }
  Call::Array Part(const Call& call, int k) const { return joins ? call.Input(k) : call.Result(k); }
  int PartCount(const Call& call) const { return joins ? call.input_count : call.requests.size(); }

  // numpy's concatenate flattens its inputs if it has no axis.
  int AxisOf(const Call& call) const {
    if (!axis_name) return std::min(default_axis, Whole(call).shape.ndim() - 1);
    if (Text(call.attrs, axis_name) == "None") return 0;
    return Axis(call.attrs, Whole(call).shape, default_axis, axis_name);
  }
};

// The blocks of channels that all the arrays can have, so that none has to be reordered. Stock's
// Concat keeps them too. Its gradient does not, so ours does only where no user can tell.
int64_t SharedBlock(const Call& call, const Form& form) {
  const bool may_keep =
      form.joins ? call.attrs.op->name == "Concat" : Flag(call.attrs, kHidesGradients, false);
  if (!may_keep || form.Whole(call).shape.ndim() != 4 || form.AxisOf(call) > 1) return 1;
  const int64_t block = BlockOf(call, 0);
  for (int k = 0; k < form.PartCount(call); ++k) {
    const TShape& shape = form.Part(call, k).shape;
    if (shape.ndim() != 4 || shape[1] % block || (form.joins && BlockOf(call, k) != block))
      return 1;
  }
  return block;
}

bool Supports(const Call& call, const Form& form) {
  const auto [shape, dtype] = form.Whole(call);
  if (!IsFloat(DType(dtype)) && !IsInteger(DType(dtype)))
    return call.Decline("its data is not numbers");
  if (shape.Size() == 0) return call.Decline("it is empty");
  if (shape.ndim() < 1) return false;
  const auto& requests = call.requests;
  if (dtype > mshadow::kFloat16 && std::count(requests.begin(), requests.end(), mxnet::kAddTo))
    return call.Decline("it adds to integers");
  // A head gradient may be any array, and the parts of _split_v2 may overlap or leave gaps.
  const int axis = form.AxisOf(call);
  const int64_t rows = Product(shape, 0, axis), unit = shape.Size() / shape[axis];
  const std::vector<int64_t> starts = Integers(call.attrs, "indices");
  int64_t size = 0;
  for (int k = 0; k < form.PartCount(call); ++k) {
    const Call::Array part = form.Part(call, k);
    if (part.dtype != dtype || Product(part.shape, 0, std::min(axis, part.shape.ndim())) != rows)
      return false;
    if (k < int(starts.size()) && starts[k] * unit != size) return false;
    size += part.shape.Size();
  }
  return size == int64_t(shape.Size());
}

void Run(Call& call, const Form& form) {
  const auto [shape, dtype] = form.Whole(call);
  const int64_t rows = Product(shape, 0, form.AxisOf(call));
  // What is written comes first, as an input may be the same array. One that holds values keeps its
  // layout, and then all are plain.
  int64_t block = SharedBlock(call, form);
  std::vector<Output> written;
  for (size_t k = 0; k < call.requests.size(); ++k) {
    const Layout wanted = InBlocks(call.Result(k).shape, block);
    const Tensor out = call.Write(k, wanted);
    written.push_back(out);
    if (out.layout != wanted) block = 1, written.clear(), k = -1;
  }
  const auto read = [&](int k) {
    return call.Read(k, InBlocks(call.Input(k).shape, block), Aliasing::kApart);
  };
  const Output whole = form.joins ? written[0] : read(0);
  std::vector<JoinOrSplit::Part> parts(form.PartCount(call));
  for (size_t k = 0; k < parts.size(); ++k) {
    parts[k].width = form.Part(call, k).shape.Size() / rows;
    if (parts[k].width) parts[k].array = form.joins ? read(k) : written[k];
  }
  call.Run<JoinOrSplit>({form.joins, DType(dtype), rows, whole, parts});
}

void Define(Form form, Definition& definition) {
  definition.forward = [form](Call& call) { Run(call, form); };
  definition.supports = [form](const Call& call, int) { return Supports(call, form); };
  definition.blocked_in_stock = [](const Call&, int) { return true; };  // as SharedBlock says
  definition.on_gpus = false;
  if (form.axis_name || !definition.infer_shape) return;
  // Stock's rules for hstack and dstack erase their inputs' lengths, which the gradient then lacks.
  definition.infer_shape = [stock = definition.infer_shape](const auto& attrs, auto* in,
                                                            auto* out) {
    mxnet::ShapeVector copy = *in;
    return stock(attrs, mxnet::shape_is_known(copy) ? &copy : in, out);
  };
}

void DefineSliceChannel(Definition& definition) {
  static constexpr Form kForward{false, "axis", 1}, kBackward{true, "axis", 1};
  MakeStateless(definition, "SliceChannel");
  Define(kForward, definition);
  definition.backward = [](Call& call) { Run(call, kBackward); };
  definition.backward_data = 1;
  definition.supports = [](const Call& call, int data) {
    return Supports(call, data ? kBackward : kForward);
  };
}

[[maybe_unused]] const bool kListed = [] {
  const auto add_one = [](const char* name, Form form, const Traits& traits = {}) {
    Registrar({.name = name,
               .define = [=](Definition& each) { Define(form, each); },
               .feature = "copies",
               .traits = traits});
  };
  const auto add = [&](Form form, std::initializer_list<const char*> names, const char* backward) {
    for (const char* name : names) add_one(name, form);
    add_one(backward, {!form.joins, form.axis_name, form.default_axis});
  };
  add_one("Concat", {true, "dim", 1},
          {.layouts = Layouts::kPassesOn,
           .layouts_need = "_backward_Concat",
           .all_inputs_are_data = true});
  add({true, "dim", 1}, {"_rnn_param_concat"}, "_backward_Concat");
  add({true, "axis", 0}, {"_npi_concatenate"}, "_backward_np_concat");
  add({true, "axis", 0}, {"stack", "_npi_stack"}, "_backward_stack");
  add({false, "axis", 1}, {"_split_v2"}, "_split_v2_backward");
  add({true, nullptr, 1}, {"_npi_hstack"}, "_backward_np_hstack");
  add({true, nullptr, 1}, {"_npi_column_stack"}, "_backward_np_column_stack");
  add({true, nullptr, 2}, {"_npi_dstack"}, "_backward_np_dstack");
  add({false, nullptr, 1}, {"_npi_hsplit"}, "_npi_hsplit_backward");
  Registrar({.name = "SliceChannel",
             .backward = "_backward_SliceChannel",
             .define = DefineSliceChannel,
             .feature = "copies"});
  return true;
}();

}  // namespace
}  // namespace mxop
