// From a call of an operator that reduces any set of axes to the arguments of its kernel.
#pragma once

#include <string_view>

#include "kernels/reduction/reduction.h"
#include "mxnet/binding/registry.h"

namespace mxop {

// An argument that is None, one axis or several. Empty stands for all of them.
mxnet::TShape AxesArgument(const nnvm::NodeAttrs& attrs, std::string_view name);

// The shape of the data with 1 for each reduced axis. It has no axes if one is out of range.
mxnet::TShape KeptShape(const Call& call, const mxnet::TShape& data);

// Keeps stock's inference, but names the cause of each refusal. `axes` is the argument's name.
void WordInference(Definition& definition, const char* axes);

// The first `results` outputs are the statistics.
ReductionArgs ForwardReduction(Call& call, const mxnet::TShape& axes, int results);

// The inputs start with the gradients of the `results` statistics, which themselves follow `x`.
ReductionArgs BackwardReduction(Call& call, const mxnet::TShape& axes, int results, int x);

}  // namespace mxop
