// Shows `mxop run --check` the gradient that reaches an array, and changes no result.
//
// It is called on (array, variable), with a second handle of the array as its output. So it has
// nothing to write, and the array keeps its layout. The variable gets a copy of the gradient.
#include "mxnet/binding/jobs.h"
#include "mxnet/binding/registry.h"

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
    return std::vector{dy.front(), abi::MakeEntry("_copy", "tapped", {}, {dy.front()})};
  });
}

const Registrar kTap({.name = "_mxop_tap",
                      .define = [](Definition& definition) { definition.adjust = Adjust; },
                      .origin = Origin::kInternal});

}  // namespace
}  // namespace mxop

// Once the copy has been made, writes a State of mxop/_check/samples.py. Waiting for the copy would
// throw any error of the array's, which the program would then never see.
extern "C" void mxop_note_state(const mxnet::NDArray* array, const mxnet::NDArray* copy,
                                std::atomic<int>* state) {
  using namespace mxop;
  enum { kPlain = 1, kBlocked, kFailed };
  const auto note = [array = *array, copy = *copy, state](const mxnet::RunContext&) {
    const bool has_failed =
        abi::HasThreadedEngine() && (abi::ErrorOf(array.var()) || abi::ErrorOf(copy.var()));
    *state = has_failed ? kFailed : array.IsMKLDNNData() ? kBlocked : kPlain;
  };
  PushJob("mxop_note_state", mxnet::Context::CPU(), {array->var(), copy->var()}, {}, note,
          mxnet::FnProperty::kNoSkip);
}
