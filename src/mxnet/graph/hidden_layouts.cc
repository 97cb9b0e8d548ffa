#include "mxnet/graph/hidden_layouts.h"

#include <unordered_set>

#include "mxnet/graph/plan.h"

namespace mxop {
namespace {

using nnvm::ObjectPtr;

Layouts LayoutsOf(const ObjectPtr& node) {
  const Traits& traits = TraitsOf(node->attrs);
  return traits.layouts_need && !IsReplaced(traits.layouts_need) ? Layouts::kUnknown
                                                                 : traits.layouts;
}

}  // namespace

void FindHiddenLayouts(const nnvm::Symbol& symbol) {
  const Graph graph(symbol);
  // The nodes whose output may get a blocked gradient, and those whose output may be blocked.
  std::unordered_set<ObjectPtr> hide_gradient, hide_output;
  const auto hides_gradient = [&](const nnvm::NodeEntry& of) {
    return hide_gradient.count(of.node);
  };
  for (const ObjectPtr& node : graph.nodes()) {
    const Layouts layouts = LayoutsOf(node);
    if (layouts == Layouts::kUnknown || layouts == Layouts::kGivesPlain) continue;
    const auto& inputs = InputsOf(node);
    const auto end = TraitsOf(node->attrs).all_inputs_are_data ? inputs.end() : inputs.begin() + 1;
    if (layouts != Layouts::kPassesOn || std::all_of(inputs.begin(), end, hides_gradient)) {
      hide_gradient.insert(node);
    }
  }

  const auto hides = [&](const Graph::Reader& reader) {
    const Layouts layouts = reader.node ? LayoutsOf(reader.node) : Layouts::kUnknown;
    if (layouts == Layouts::kAsPlanned) return true;
    if (layouts == Layouts::kChooses || layouts == Layouts::kGivesPlain) return reader.input == 0;
    // A blocked output can make a later operator's gradient blocked, which an addition then hands
    // to its other term.
    return hide_gradient.count(reader.node) && hide_output.count(reader.node);
  };
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const std::vector<Graph::Reader>& readers = graph.ReadersOf(*node);
    if (std::all_of(readers.begin(), readers.end(), hides)) hide_output.insert(*node);
    const Planned* planned = FindPlanned((*node)->attrs);
    if (!planned) continue;
    Hidden hidden{hide_output.count(*node) > 0};
    for (int k = 0; k < planned->plan->inputs; ++k)
      hidden.gradients[k] = hides_gradient(InputsOf(*node)[k]);
    SetPlanned((*node)->attrs, {planned->plan, hidden});
  }
}

}  // namespace mxop
