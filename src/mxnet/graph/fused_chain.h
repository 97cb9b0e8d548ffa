// A chain of elementwise operators as one, which makes one pass over memory each way.
//
// Its backward pass works the chain out again from the inputs that it needs, so no array between
// two members is ever written.
#pragma once

#include "cpu/strided/strided.h"
#include "mxnet/graph/plan.h"

namespace mxop {

inline constexpr size_t kMostChainInputs = 8, kMostChainMembers = 12;
inline constexpr int kMostChainRank = 5;
// A chain's program also has its inputs and dy.
inline constexpr size_t kMostInstructionsOfMembers = kMostInstructions - kMostChainInputs - 1;

// The most that an elementwise node adds to that program, for both passes.
size_t InstructionsOfMember(const nnvm::NodeAttrs& attrs);

nnvm::NodeEntry FusedChain(const Gathered& gathered);

}  // namespace mxop
