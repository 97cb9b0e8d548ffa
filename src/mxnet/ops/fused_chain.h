// A chain of elementwise operators as one, which makes one pass over memory each way.
//
// Its backward pass works the chain out again from the inputs that it needs, so no array between
// two steps is ever written.
#pragma once

#include "mxnet/ops/steps.h"
#include "ops/strided.h"

namespace mxop {

inline constexpr char kFusedChain[] = "_mxop_fused_chain";
inline constexpr size_t kMostChainInputs = 8, kMostChainSteps = 12;
inline constexpr int kMostChainRank = 5;
// A chain's program also has its inputs and dy.
inline constexpr size_t kMostInstructionsOfSteps = kMostInstructions - kMostChainInputs - 1;

// The most that an elementwise node adds to that program, for both passes.
size_t InstructionsOfStep(const nnvm::NodeAttrs& attrs);

void RegisterFusedChain();

}  // namespace mxop
