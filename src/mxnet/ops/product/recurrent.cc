// The RNN operator on a CPU.
#include "mxnet/ops/product/recurrent.h"

#include "cpu/simd.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/ops/indexing/views.h"
#include "mxnet/precision.h"

namespace mxop {
namespace {

using Cell = Recurrence::Cell;

// Both passes begin with these inputs, and their gradients are the backward pass's outputs.
enum Input { kData, kParameters, kState, kCell };

struct LastPass : State {
  Recurrence recurrence;
  std::unique_ptr<cpu::Context> memory;  // which owns `kept`
  void* kept = nullptr;

  void Keep() {
    memory.reset(new auto(CpuContext()));
    kept = memory->Allocate<char>(recurrence.kept() * SizeOf(recurrence.dtype));
  }
};

Cell CellOf(const nnvm::NodeAttrs& attrs) {
  const std::string_view mode = Text(attrs, "mode");
  return mode == "lstm"       ? Cell::kLstm
         : mode == "gru"      ? Cell::kGru
         : mode == "rnn_tanh" ? Cell::kTanh
                              : Cell::kRelu;
}

std::vector<int64_t> ReadLengths(Call& call, int64_t steps) {
  const Tensor given = call.Read(call.input_count - 1);
  if (!IsFloat(given.dtype) && !IsInteger(given.dtype)) {
    Refuse(call.attrs, "sequence_length must hold numbers, but is ", DTypeName(int(given.dtype)));
  }
  std::vector<int64_t> lengths;
  const auto read = [&](auto element) {
    for (int64_t i = 0; i < given.shape.size(); ++i) {
      const double length = cpu::Convert<double>(static_cast<decltype(element)*>(given.data)[i]);
      if (!(length >= 0 && length <= steps)) {
        Refuse(call.attrs, "sequence_length must be from 0 to the ", steps,
               " steps of the data, but element ", i, " is ", length);
      }
      lengths.push_back(length);
    }
  };
  IsFloat(given.dtype) ? VisitFloat(given.dtype, read) : VisitInteger(given.dtype, read);
  return lengths;
}

double NumberOr(const nnvm::NodeAttrs& attrs, const char* name, double fallback = 0) {
  return IsGiven(attrs, name) ? AnyNumber(attrs, name, fallback) : fallback;
}

Recurrence SizesOf(const nnvm::NodeAttrs& attrs, const mxnet::TShape& data, DType dtype) {
  return {CellOf(attrs),
          dtype,
          data[0],
          data[1],
          data[2],
          int64_t(NumberOr(attrs, "state_size")),
          int64_t(NumberOr(attrs, "num_layers")),
          1 + Flag(attrs, "bidirectional", false),
          int64_t(NumberOr(attrs, "projection_size"))};
}

const void* Values(Call& call, int input) { return call.Read(input, {}, Aliasing::kApart).data; }

RecurrentPass::Args ArgsOf(Call& call, const LastPass& last, int cell) {
  const bool is_lstm = last.recurrence.cell == Cell::kLstm;
  return {last.recurrence,
          {Values(call, kData), Values(call, kState), is_lstm ? Values(call, cell) : nullptr},
          last.recurrence.PartsIn(Values(call, kParameters)),
          last.kept};
}

void Forward(Call& call) {
  LastPass& last = StateIn<LastPass>(*call.state);
  last.memory.reset(), last.kept = nullptr;
  last.recurrence = Describe(call);
  if (call.context.need_grad) last.Keep();
  const auto output = [&](size_t k) { return k < call.requests.size() ? call.Write(k) : Output(); };
  const RecurrentArrays<Output> results{output(0), output(1), output(2)};
  RecurrentPass::Args args = ArgsOf(call, last, kCell);
  args.results = results;
  call.Run<RecurrentPass>(args);
}

// Its inputs go on with y and dy, the last state and its gradient, and an LSTM's first cell state,
// last cell state and that one's gradient. The last states are there only if they are outputs.
void Backward(Call& call) {
  LastPass& last = StateIn<LastPass>(*call.state);
  if (last.recurrence.steps == 0) Refuse(call.attrs, "no forward pass has run");
  const bool has_states = Flag(call.attrs, "state_outputs", false);
  const bool is_lstm = last.recurrence.cell == Cell::kLstm;
  const auto gradient = [&](int input) {
    const Call::Array output = call.Input(input - 1), given = call.Input(input);
    if (given.shape.Size() != output.shape.Size() || given.dtype != output.dtype) {
      Refuse(call.attrs, "a head gradient must have its output's dtype and shape ", output.shape);
    }
    return Values(call, input);
  };
  const RecurrentArrays<Output> results{call.Write(kData), call.Write(kState),
                                        is_lstm ? call.Write(kCell) : Output()};
  const Output dparameters = call.Write(kParameters);
  if (!last.recurrence.lengths.empty()) Zeroed(call, call.requests.size() - 1);
  const int cell = has_states ? 7 : 5;
  // MXNet does not always tell a forward pass that a backward pass will follow.
  if (!last.kept) last.Keep(), call.Run<RecurrentPass>(ArgsOf(call, last, cell));
  RecurrentPass::Args args = ArgsOf(call, last, cell);
  args.gradients = {gradient(4), has_states ? gradient(6) : nullptr,
                    has_states && is_lstm ? gradient(9) : nullptr};
  args.results = results, args.dparameters = dparameters;
  call.Run<RecurrentPass>(args);
}

void Define(Definition& definition) {
  definition.make_state = [](const nnvm::NodeAttrs& attrs, mxnet::Context context,
                             const mxnet::ShapeVector& shapes,
                             const std::vector<int>& dtypes) -> StateChoice {
    if (context.dev_mask() == mshadow::gpu::kDevMask)
      return {nullptr, "mxop has no GPU kernel for it"};
    const auto is_empty = [](const mxnet::TShape& shape) {
      return !mxnet::shape_is_known(shape) || shape.Size() == 0;
    };
    if (dtypes.at(0) > mshadow::kFloat64 || std::any_of(shapes.begin(), shapes.end(), is_empty)) {
      return {nullptr, "mxop serves only float32 and float64 that is not empty"};
    }
    if (IsGiven(attrs, "projection_size") && CellOf(attrs) != Cell::kLstm) {
      return {nullptr, "it has a projection, and is no LSTM"};
    }
    return {std::make_shared<LastPass>()};
  };
  definition.forward = Forward;
  definition.backward = Backward;
}

const Registrar kRecurrent(
    {.name = "RNN", .backward = "_backward_RNN", .define = Define, .traits = {.has_weight = true}});

}  // namespace

mxnet::ShapeVector PartsOf(const nnvm::NodeAttrs& attrs, const mxnet::TShape& data) {
  mxnet::ShapeVector shapes;
  for (const auto& [rows, columns] : SizesOf(attrs, data, DType::kFloat32).parts())
    shapes.push_back(columns ? mxnet::TShape{rows, columns} : mxnet::TShape(1, rows));
  return shapes;
}

Recurrence Describe(Call& call) {
  const nnvm::NodeAttrs& attrs = call.attrs;
  Recurrence r = SizesOf(attrs, call.Input(kData).shape, DType(call.Input(kData).dtype));
  r.in_bfloat16 = RoundsProducts() && r.dtype == DType::kFloat32 && r.units >= 32;
  r.least = NumberOr(attrs, "lstm_state_clip_min", r.least);
  r.most = NumberOr(attrs, "lstm_state_clip_max", r.most);
  if (r.least > r.most) Refuse(attrs, "lstm_state_clip_min is greater than lstm_state_clip_max");
  r.clips_nan = IsGiven(attrs, "lstm_state_clip_min") && Flag(attrs, "lstm_state_clip_nan", false);
  if (Flag(attrs, "use_sequence_length", false)) r.lengths = ReadLengths(call, r.steps);
  if (call.context.is_train && r.layers > 1) r.dropout = Float(attrs, "p");
  for (int half = 0; r.dropout && half < 2; ++half) {
    r.seed = r.seed << 32 | abi::GeneratorOf(call.context.requested.at(0))();
  }
  return r;
}

}  // namespace mxop
