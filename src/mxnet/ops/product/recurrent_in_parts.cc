#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/ops/product/recurrent.h"

namespace mxop {
namespace {

using nnvm::NodeAttrs;

const nnvm::Op& Rnn() { return *nnvm::Op::Get("RNN"); }

size_t CountParts(const NodeAttrs& attrs) { return PartsOf(attrs, mxnet::TShape(3, 1)).size(); }

// By RNN's own rule, which sees `flat` in the place of the parts. They follow the data.
template <class Rule, class T>
bool InferAsRnn(const char* rule, const NodeAttrs& attrs, const T& flat, std::vector<T>* in,
                std::vector<T>* out) {
  const auto states = in->begin() + 1 + CountParts(attrs);
  std::vector<T> own{in->front(), flat};
  own.insert(own.end(), states, in->end());
  if (!abi::GetAttribute<Rule>(Rnn(), rule)(attrs, &own, out)) return false;
  std::copy(own.begin() + 2, own.end(), states);
  return true;
}

bool InferShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  if (!InferAsRnn<mxnet::FInferShape>("FInferShape", attrs, mxnet::TShape(), in, out) ||
      !mxnet::shape_is_known(in->front())) {
    return false;
  }
  if (in->front().Size() == 0) Refuse(attrs, "its data is empty");
  auto given = in->begin();
  for (const mxnet::TShape& part : PartsOf(attrs, in->front()))
    AssignShape(attrs, "a parameter", &*++given, part);
  return true;
}

bool InferType(const NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out) {
  for (size_t k = 0, parts = CountParts(attrs); k <= parts; ++k)
    AssignDType(attrs, "the data and each parameter", &(*in)[k], mshadow::kFloat32);
  return InferAsRnn<nnvm::FInferType>("FInferType", attrs, in->front(), in, out);
}

void Forward(Call& call) {
  const Recurrence recurrence = Describe(call);
  const auto output = [&](size_t k) { return k < call.requests.size() ? call.Write(k) : Output(); };
  RecurrentPass::Args args{recurrence, {}, {}, nullptr, {}, {output(0), output(1), output(2)}};
  const int state = 1 + recurrence.parts().size();
  for (int k = 1; k < state; ++k) args.parameters.push_back(call.ReadFloats(k));
  args.inputs = {call.ReadFloats(0), call.ReadFloats(state),
                 recurrence.cell == Recurrence::Cell::kLstm ? call.ReadFloats(state + 1) : nullptr};
  call.Run<RecurrentPass>(args);
}

void Define(Definition& definition) {
  definition.parse = abi::FromMxnet(Rnn().attr_parser);
  definition.infer_shape = InferShape, definition.infer_type = InferType;
  definition.forward = Forward;
  // A hybridized block makes its gradient's graph, even if it only predicts.
  definition.gradient =
      abi::GetAttribute<nnvm::FGradient>(*nnvm::Op::Get("zeros_like"), "FGradient");
  definition.adjust = [](nnvm::Op& op, nnvm::Op&) {
    op.get_num_inputs = abi::ForMxnet(std::function([](const NodeAttrs& attrs) -> uint32_t {
      return Rnn().get_num_inputs(attrs) - 1 + CountParts(attrs);
    }));
    op.get_num_outputs = Rnn().get_num_outputs;
    abi::SetAttribute(op, "FListOutputNames",
                      abi::GetAttribute<nnvm::FListOutputNames>(Rnn(), "FListOutputNames"));
  };
}

const Registrar kInParts({.name = kRecurrentInParts,
                          .define = Define,
                          .origin = Origin::kInternal,
                          .reported_as = "RNN"});

}  // namespace
}  // namespace mxop
