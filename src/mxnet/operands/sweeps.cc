#include "mxnet/operands/sweeps.h"

namespace mxop {
namespace {

Operands OperandsBeside(Call& call, const Tensor& out, const View& view, int x, int dy) {
  const auto read = [&](int input) {
    return call.Read(input, out.layout, Aliasing::kInPlace).data;
  };
  const int second = call.fused.addend.value_or(dy);
  const void* data = read(x);
  return {DType(call.Input(x).dtype), view, data, second == x ? data : read(second), out, {},
          call.fused.activation};
}

}  // namespace

View AxisView(const mxnet::TShape& shape, int axis) {
  return *Layout().ChannelView(ShapeOf(shape), axis);
}

Operands PlainOperands(Call& call, const View& view, int x, int dy) {
  return OperandsBeside(call, call.Write(0), view, x, dy);
}

Operands OperandsByAxis(Call& call, int axis, int x, int dy) {
  const Shape shape = ShapeOf(call.Input(x).shape);
  const std::optional<Layout> of_x = call.LayoutOfInput(x);
  const bool is_usable =
      of_x && of_x->ChannelView(shape, axis) && call.LayoutOfInput(call.fused.addend.value_or(dy));
  const Tensor out = call.Write(0, is_usable ? *of_x : Layout());
  return OperandsBeside(call, out, *out.layout.ChannelView(shape, axis), x, dy);
}

}  // namespace mxop
