// A chain of elementwise operators as one, which makes one pass over memory each way.
//
// Its backward pass works the chain out again from the inputs that it needs, so no array between
// two steps is ever written.
#pragma once

#include "mxnet/ops/steps.h"

namespace mxop {

inline constexpr char kFusedChain[] = "_mxop_fused_chain";
inline constexpr size_t kMostChainInputs = 8, kMostChainSteps = 12;

void RegisterFusedChain();

}  // namespace mxop
