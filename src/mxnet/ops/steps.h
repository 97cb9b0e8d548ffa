// A fused node that stands for some of stock's operators, and lists them in its `steps` argument.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "mxnet/abi/abi.h"
#include "mxnet/binding/arguments.h"

namespace mxop {

// The node's values are its inputs, and then the result of each step. The last is its output.
struct Step {
  nnvm::ObjectPtr node;  // of which only the attributes count
  std::vector<int> operands;
};

// Those of the fused node. It starts with layouts that nothing hides: see hidden_layouts.h.
abi::Arguments ArgumentsForSteps(int inputs, const std::vector<Step>& steps);

uint32_t InputCount(const nnvm::NodeAttrs& fused);
std::vector<Step> StepsOf(const nnvm::NodeAttrs& fused);

// What is made from a fused node's attributes. It is valid until the thread's next call.
template <class Made>
const Made& Parsed(const nnvm::NodeAttrs& fused) {
  constexpr size_t kMost = 1024;
  thread_local std::unordered_map<std::string, Made> known;
  if (known.size() > kMost) known.clear();
  return known.try_emplace(*FindArgument(fused, "steps"), fused).first->second;
}

// By stock's own rules, so it fills in inputs too, and refuses what stock refuses. It returns the
// shapes of all the values, if all are known.
std::optional<mxnet::ShapeVector> InferSteps(const std::vector<Step>& steps, mxnet::ShapeVector* in,
                                             mxnet::ShapeVector* out);

bool InferFloat32(const nnvm::NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out);

}  // namespace mxop
