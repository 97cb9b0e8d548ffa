// A convolution or dense layer in prediction, with the BatchNorm, sum and activations after it.
#pragma once

#include "core/epilogue.h"
#include "mxnet/binding/call.h"
#include "mxnet/ops/steps.h"

namespace mxop {

inline constexpr char kFusedLayer[] = "_mxop_fused_layer";

// What a node can be among the steps. Only the first is a layer, and only the second a norm.
enum class Role { kNone, kLayer, kNorm, kMap };
Role RoleOf(const nnvm::NodeAttrs& attrs);

// Whether a step suits a layer whose output has this shape. The shapes are those of its operands.
bool SuitsLayer(const nnvm::NodeAttrs& step, const mxnet::ShapeVector& operands,
                const nnvm::NodeAttrs& layer, const mxnet::TShape& output);

// `fused` has the steps. With `hides_output`, it is blocked even where stock's would not be.
void RunFusedLayer(const nnvm::NodeAttrs& fused, Call& call, bool hides_output);

void RegisterFusedLayer();

// Has the subgraphs of MXNet's MKLDNN backend run as fused layers.
void ServeMkldnnSubgraphs();

}  // namespace mxop
