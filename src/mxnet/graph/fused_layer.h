// A convolution or dense layer in prediction, with the BatchNorm, sum and activations after it.
#pragma once

#include "core/epilogue.h"
#include "mxnet/binding/call.h"
#include "mxnet/graph/plan.h"

namespace mxop {

inline constexpr char kFusedLayer[] = "_mxop_fused_layer";

// What a node can be among the members. Only the first is a layer, and only the second a norm.
enum class Role { kNone, kLayer, kNorm, kMap };
Role RoleOf(const nnvm::NodeAttrs& attrs);

// Whether a member suits a layer whose output has this shape. The shapes are those of its operands.
bool SuitsLayer(const nnvm::NodeAttrs& member, const mxnet::ShapeVector& operands,
                const nnvm::NodeAttrs& layer, const mxnet::TShape& output);

// With `follows_stock`, its output may be blocked where stock's is.
nnvm::NodeEntry FusedLayer(const Gathered& gathered, bool follows_stock);

// The call has the attributes of such a node.
void RunFusedLayer(Call& call);

}  // namespace mxop
