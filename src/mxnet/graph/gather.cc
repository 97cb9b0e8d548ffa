#include "mxnet/graph/gather.h"

#include "mxnet/ops/steps.h"

namespace mxop {

using nnvm::NodeEntry;
using nnvm::ObjectPtr;

// Operands are visited as MXNet visits them, so the symbol's inputs keep their order.
NodeEntry Gather(const char* op, const ObjectPtr& last,
                 const std::function<bool(const ObjectPtr&)>& is_member) {
  std::vector<NodeEntry> inputs;
  std::vector<Step> steps;
  // Until the inputs have been counted, step i is the value ~i.
  const std::function<int(const NodeEntry&)> value_of = [&](const NodeEntry& entry) -> int {
    if (!is_member(entry.node)) {
      const auto is_same = [&](const NodeEntry& other) {
        return other.node == entry.node && other.index == entry.index;
      };
      const size_t index = std::find_if(inputs.begin(), inputs.end(), is_same) - inputs.begin();
      if (index == inputs.size()) inputs.push_back(entry);
      return index;
    }
    for (size_t i = 0; i < steps.size(); ++i) {
      if (steps[i].node == entry.node) return ~i;
    }
    Step step{entry.node, {}};
    for (const NodeEntry& operand : InputsOf(entry.node))
      step.operands.push_back(value_of(operand));
    steps.push_back(step);
    return ~(steps.size() - 1);
  };
  value_of({last, 0, 0});
  for (Step& step : steps) {
    for (int& operand : step.operands) operand = operand < 0 ? inputs.size() + ~operand : operand;
  }
  return MakeEntry(op, last->attrs.name, ArgumentsForSteps(inputs.size(), steps), inputs);
}

}  // namespace mxop
