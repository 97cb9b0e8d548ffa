// A chain of elementwise operators as one, which makes one pass over memory each way.
//
// Its backward pass works the chain out again from the inputs that it needs, so no array between
// two steps is ever written.
#pragma once

#include <string>
#include <vector>

#include "mxnet/abi/abi.h"

namespace mxop {

inline constexpr char kFusedChain[] = "_mxop_fused_chain";
inline constexpr size_t kMostChainInputs = 8, kMostChainSteps = 12;

// The chain's values are its inputs, and then the result of each step. The last is its output.
struct ChainStep {
  nnvm::ObjectPtr node;  // of which only the attributes count
  std::vector<int> operands;
};

// Those of the fused node. It starts with layouts that nothing hides: see hidden_layouts.h.
abi::Arguments ChainArguments(int inputs, const std::vector<ChainStep>& steps);

std::vector<ChainStep> StepsOf(const nnvm::NodeAttrs& fused);

void RegisterFusedChain();

}  // namespace mxop
