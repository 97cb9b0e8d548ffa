#pragma once

#include "kernels/product/recurrent.h"
#include "mxnet/binding/call.h"

namespace mxop {

// RNN for prediction, with each weight and bias as an input of its own in the place of the one
// vector. Gluon makes that vector at each call, which for a few steps takes longer than they do.
inline constexpr char kRecurrentInParts[] = "_mxop_rnn_in_parts";

// The shapes of those inputs.
mxnet::ShapeVector PartsOf(const nnvm::NodeAttrs& attrs, const mxnet::TShape& data);

// All that a forward pass of either operator does.
Recurrence Describe(Call& call);

}  // namespace mxop
