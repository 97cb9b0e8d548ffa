#include "kernels/training/random.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/maps.h"

namespace mxop {
namespace {

constexpr int kMask = 1;  // among the forward pass's outputs, and the backward pass's inputs

struct LastPass : State {
  bool has_dropped = false;
};

void Forward(Call& call) {
  const float keep = 1 - Float(call.attrs, "p", 0.5);
  bool& drops = StateIn<LastPass>(*call.state).has_dropped;
  drops =
      call.Wants(0) && keep < 1 && (call.context.is_train || Text(call.attrs, "mode") == "always");
  Map map(call, call.Result(0).shape);
  Value y = map.Input(0);
  if (drops) {
    const mxnet::TShape& shape = call.Result(kMask).shape;
    float* const mask = static_cast<float*>(call.WriteHidden(kMask).data);
    call.Run<DrawMask>({static_cast<Twister*>(abi::GeneratorsOf(call.context.requested.at(0))),
                        mask, int64_t(shape.Size()), keep, Integers(call.attrs, "axes").empty()});
    y = y * map.Input(mask, shape);
  }
  map.Output(0, y);
  map.Run();
}

void Backward(Call& call) {
  call.CheckGradient(call.Result(0).shape, mshadow::kFloat32);
  Map map(call, call.Result(0).shape);
  const Value dy = map.Input(0);
  map.Output(0, StateIn<LastPass>(*call.state).has_dropped ? dy * map.Input(kMask) : dy);
  map.Run();
}

void Define(Definition& definition) {
  definition.make_state = [](const nnvm::NodeAttrs& attrs, mxnet::Context context,
                             const mxnet::ShapeVector& shapes,
                             const std::vector<int>& dtypes) -> StateChoice {
    if (context.dev_mask() == mshadow::gpu::kDevMask)
      return {nullptr, "mxop has no GPU kernel for it"};
    const mxnet::TShape& shape = shapes.at(0);
    if (dtypes.at(0) != mshadow::kFloat32 || !mxnet::shape_is_known(shape) || shape.Size() == 0 ||
        shape.ndim() > kMostRank) {
      return {nullptr, "mxop serves only float32 that is not empty"};
    }
    if (Float(attrs, "p", 0.5) == 1) return {nullptr, "it keeps nothing"};
    return {std::make_shared<LastPass>()};
  };
  definition.forward = Forward;
  definition.backward = Backward;
}

const Registrar kDropout({.name = "Dropout",
                          .backward = "_backward_Dropout",
                          .define = Define,
                          .traits = {.only_copies = true}});

}  // namespace
}  // namespace mxop
