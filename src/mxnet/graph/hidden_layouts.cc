#include "mxnet/graph/hidden_layouts.h"

#include <unordered_set>

#include "mxnet/binding/arguments.h"
#include "mxnet/graph/graph.h"
#include "mxnet/ops/fused_chain.h"
#include "mxnet/ops/fused_layer.h"
#include "mxnet/ops/fused_norms.h"
#include "mxnet/settings.h"

namespace mxop {
namespace {

using nnvm::ObjectPtr;

const auto [kHidesOutput, kHidesDataGradient, kHidesAddendGradient] = kLayoutArguments;

// These take data and gradients in any layout, and that of their results depends on neither.
bool ChoosesItsLayouts(const ObjectPtr& node) {
  return IsOneOf(OperatorOf(node), {"Convolution", "Deconvolution", "FullyConnected"});
}

// A chain takes any layout in each input. Its results are plain unless its own arguments say more.
// So does a fused layer.
bool IsChain(const ObjectPtr& node) {
  return IsOneOf(OperatorOf(node), {kFusedChain, kFusedLayer});
}

// These take any layout too, but may pass it on in either pass.
bool PassesLayoutsOn(const ObjectPtr& node) {
  const std::string_view op = OperatorOf(node);
  return IsOneOf(op, {"Activation", "LeakyReLU", "Pooling", "elemwise_add"}) ||
         (op == "Concat" && IsReplaced("_backward_Concat"));
}

// Ours take any layout, and that of their gradients never comes from dy.
bool IsOurNorm(const ObjectPtr& node) {
  return IsFusedNorm(node->attrs) || (OperatorOf(node) == "BatchNorm" && IsReplaced("BatchNorm"));
}

// The inputs that have the size of the data. A fused node's addend comes second.
std::vector<ObjectPtr> DataInputsOf(const ObjectPtr& node) {
  const auto& inputs = InputsOf(node);
  if (IsFusedNorm(node->attrs) && FindArgument(node->attrs, "addition")) {
    const bool addend_is_first = Text(node->attrs, "extra") == "first";
    return {inputs[addend_is_first].node, (addend_is_first ? inputs.front() : inputs.back()).node};
  }
  std::vector<ObjectPtr> data;
  const bool all_are_data = IsOneOf(OperatorOf(node), {"Concat", "elemwise_add", kFusedChain});
  for (size_t i = 0; i < (all_are_data ? inputs.size() : 1); ++i) data.push_back(inputs[i].node);
  return data;
}

}  // namespace

void FindHiddenLayouts(const nnvm::Symbol& symbol) {
  const Graph graph(symbol);
  // The nodes whose output may get a blocked gradient, and those whose output may be blocked.
  std::unordered_set<ObjectPtr> hide_gradient, hide_output;
  const auto hide_all_gradients = [&](const std::vector<ObjectPtr>& nodes) {
    return std::all_of(nodes.begin(), nodes.end(),
                       [&](const ObjectPtr& node) { return hide_gradient.count(node); });
  };
  for (const ObjectPtr& node : graph.nodes()) {
    if (ChoosesItsLayouts(node) || IsOurNorm(node) || IsChain(node) ||
        (PassesLayoutsOn(node) && hide_all_gradients(DataInputsOf(node)))) {
      hide_gradient.insert(node);
    }
  }

  const auto hides = [&](const Graph::Reader& reader) {
    const ObjectPtr& node = reader.node;
    if (!node) return false;
    if (IsChain(node)) return true;
    const std::string_view op = OperatorOf(node);
    const bool gives_plain =
        op == "Flatten" || (op == "_contrib_BilinearResize2D" && IsReplaced(op));
    if (ChoosesItsLayouts(node) || gives_plain) return reader.input == 0;
    // A blocked output can make a later operator's gradient blocked, which an addition then hands
    // to its other term.
    const bool passes_on = PassesLayoutsOn(node) && hide_gradient.count(node);
    return (passes_on || IsOurNorm(node)) && hide_output.count(node);
  };
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const std::vector<Graph::Reader>& readers = graph.ReadersOf(*node);
    if (std::all_of(readers.begin(), readers.end(), hides)) hide_output.insert(*node);
    if (!IsFusedNorm((*node)->attrs) && !IsChain(*node)) continue;
    const std::vector<ObjectPtr> data = DataInputsOf(*node);
    for (auto& [key, text] : (*node)->attrs.dict) {
      if (key == kHidesOutput) text = std::to_string(hide_output.count(*node));
      if (key == kHidesDataGradient) text = std::to_string(hide_gradient.count(data.front()));
      if (key == kHidesAddendGradient) text = std::to_string(hide_gradient.count(data.back()));
      for (size_t k = 0; key == "hides_gradients" && k < data.size(); ++k) {
        text[k] = hide_gradient.count(data[k]) ? '1' : '0';
      }
    }
  }
}

}  // namespace mxop
