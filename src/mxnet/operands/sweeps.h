// The operands of a sweep (core/view.h): the inputs `x` and `dy`, which may be the same, and the
// call's first output, all in one layout.
#pragma once

#include "mxnet/binding/call.h"

namespace mxop {

// The plain view in which channels are the indices of `axis`.
View AxisView(const mxnet::TShape& shape, int axis);

Operands PlainOperands(Call& call, const View& view, int x, int dy);

// Channels are the indices of `axis`. The layout is that of x, if the output may have it.
Operands OperandsByAxis(Call& call, int axis, int x, int dy);

}  // namespace mxop
