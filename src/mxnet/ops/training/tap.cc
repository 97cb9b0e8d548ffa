// Shows `mxop run --check` the gradient that reaches an array, and changes no result.
//
// It is called on (array, variable), with a second handle of the array as its output. So it has
// nothing to write, and the array keeps its layout. The variable gets a copy of the gradient.
#include "mxnet/binding/jobs.h"
#include "mxnet/binding/registry.h"
#include "mxnet/graph/graph.h"

namespace mxop {
namespace {

void Adjust(nnvm::Op& op, nnvm::Op&) {
  op.num_inputs = 2;
  const nnvm::Op& add = *nnvm::Op::Get("elemwise_add");
  abi::SetAttribute(op, "FInferShape", abi::GetAttribute<mxnet::FInferShape>(add, "FInferShape"));
  abi::SetAttribute(op, "FInferType", abi::GetAttribute<nnvm::FInferType>(add, "FInferType"));
  abi::SetAttribute<mxnet::FInferStorageType>(
      op, "FInferStorageType",
      [](const nnvm::NodeAttrs&, int, mxnet::DispatchMode* mode, auto*, std::vector<int>* out) {
        *mode = mxnet::DispatchMode::kFComputeEx, out->front() = mxnet::kDefaultStorage;
        return true;
      });
  abi::SetAttribute(op, "TIsMKLDNN", true);
  abi::SetAttribute<mxnet::FComputeEx>(op, "FComputeEx<cpu>", [](const auto&...) {});
  abi::SetAttribute<nnvm::FGradient>(op, "FGradient", [](const auto&, const auto& dy) {
    return std::vector{dy.front(), MakeEntry("_copy", "tapped", {}, {dy.front()})};
  });
}

const Registrar kTap({.name = "_mxop_tap",
                      .define = [](Definition& definition) { definition.adjust = Adjust; },
                      .origin = Origin::kInternal});

}  // namespace
}  // namespace mxop

// Writes 1 or 0 to a float32 array, once the layout is settled.
extern "C" void mxop_note_if_blocked(const mxnet::NDArray* array, const mxnet::NDArray* answer) {
  mxop::PushJob("mxop_note_if_blocked", answer->ctx(), {array->var()}, {answer->var()},
                [array = *array, answer = *answer](const mxnet::RunContext&) {
                  *answer.data().dptr<float>() = array.IsMKLDNNData();
                });
}
