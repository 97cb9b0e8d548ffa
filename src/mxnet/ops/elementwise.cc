// Elementwise operators in float32 that stock runs many times slower than the memory allows.
#include <optional>

#include "mxnet/binding/operands.h"
#include "mxnet/binding/registry.h"
#include "ops/elementwise.h"

namespace mxop {
namespace {

// ---- Curves. A backward pass has the inputs (dy, y).

template <UnaryOp kOp, bool kIsBackward>
void DefineUnary(Definition& definition) {
  definition.supports = [](const Call& call, int) {
    const size_t size = call.Result(0).shape.Size();
    const bool fits =
        call.Input(0).shape.Size() == size && call.Input(kIsBackward).shape.Size() == size;
    return call.IsAllFloat32() && fits && size > 0;
  };
  definition.forward = [](Call& call) {
    if (!call.Wants(0)) return;
    const Call::Array out = call.Result(0);
    if (kIsBackward) call.CheckGradient(out.shape, out.dtype);
    const View view{1, 1, int64_t(out.shape.Size()), 1};
    call.Run<MapUnary>({kOp, kIsBackward, PlainOperands(call, view, kIsBackward, 0)});
  };
  definition.on_gpus = false;
}

// ---- The gradients of broadcasting. The inputs are dy, and for a product the two operands.

// The view of `large` whose channels are the elements of `small`, if there is one.
std::optional<View> BroadcastView(const mxnet::TShape& large, const mxnet::TShape& small) {
  const int missing = large.ndim() - small.ndim();
  if (missing < 0) return {};
  // From the last axis on, these are in turn kept and summed over.
  int64_t extents[] = {1, 1, 1, 1};
  size_t part = 0;
  for (int axis = large.ndim() - 1; axis >= 0; --axis) {
    const int64_t length = axis < missing ? 1 : small[axis - missing];
    if (length != 1 && length != large[axis]) return {};
    if (large[axis] == 1) continue;
    if ((length == 1) != (part % 2 == 1) && ++part == std::size(extents)) return {};
    extents[part] *= large[axis];
  }
  return View{extents[3], extents[2], extents[1], extents[0]};
}

int LargerOperand(const Call& call) {
  return call.Result(1).shape.Size() > call.Result(0).shape.Size();
}

bool SupportsBroadcast(const Call& call, int) {
  if (!call.IsAllFloat32()) return false;
  const int large = LargerOperand(call);
  const mxnet::TShape &shape = call.Input(0).shape, &small = call.Result(1 - large).shape;
  if (small.Size() == shape.Size() || shape.Size() == 0)
    return call.Decline("nothing is broadcast");
  const auto whole = BroadcastView(shape, call.Result(large).shape);
  if (!whole || whole->channel_size() > 1) return call.Decline("both operands are broadcast");
  return BroadcastView(shape, small) || call.Decline("its broadcast axes alternate too often");
}

template <int kRightSign>
void DefineBroadcast(Definition& definition) {
  definition.supports = SupportsBroadcast;
  definition.forward = [](Call& call) {
    const int large = LargerOperand(call), small = 1 - large;
    // What is written loses its MKLDNN layout first, as dy may be the same array.
    const Output dlarge = call.Write(large), dsmall = call.Write(small);
    const auto input = [&](int k) {
      return k < call.input_count ? static_cast<const float*>(call.Read(k).data) : nullptr;
    };
    const float signs[] = {1, kRightSign};
    call.Run<BroadcastBackward>({*BroadcastView(call.Input(0).shape, call.Result(small).shape),
                                 input(0), input(1 + large), input(1 + small), signs[large],
                                 signs[small], dlarge, dsmall});
  };
  definition.on_gpus = false;
}

Operator Elementwise(const char* name, void (*define)(Definition&)) {
  return {name, nullptr, nullptr, "", define, true, "elementwise"};
}

const Registrar kSigmoid(Elementwise("sigmoid", DefineUnary<UnaryOp::kSigmoid, false>));
const Registrar kSigmoidBackward(Elementwise("_backward_sigmoid",
                                             DefineUnary<UnaryOp::kSigmoid, true>));
const Registrar kTanh(Elementwise("tanh", DefineUnary<UnaryOp::kTanh, false>));
const Registrar kTanhBackward(Elementwise("_backward_tanh", DefineUnary<UnaryOp::kTanh, true>));
const Registrar kAddBackward(Elementwise("_backward_broadcast_add", DefineBroadcast<1>));
const Registrar kSubtractBackward(Elementwise("_backward_broadcast_sub", DefineBroadcast<-1>));
const Registrar kMultiplyBackward(Elementwise("_backward_broadcast_mul", DefineBroadcast<1>));

}  // namespace
}  // namespace mxop
