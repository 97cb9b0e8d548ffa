// Finds the results that may be blocked although stock's are plain, because they reach no user, and
// no operator that fails on a blocked array. That saves reordering them. The traits of the
// operators decide, and the answer goes to each fused node's plan, and to each Concat.
#include <unordered_set>

#include "mxnet/graph/plan.h"
#include "mxnet/graph/rewrite.h"
#include "mxnet/ops/indexing/joins.h"
#include "mxnet/settings.h"
#include "mxnet/usage.h"

namespace mxop {
namespace {

using nnvm::ObjectPtr;

Layouts LayoutsOf(const ObjectPtr& node) {
  const Traits& traits = TraitsOf(node->attrs);
  return traits.layouts_need && !IsReplaced(traits.layouts_need) ? Layouts::kUnknown
                                                                 : traits.layouts;
}

bool IsJoinOfLayers(const ObjectPtr& node) {
  return OperatorOf(node) == "Concat" && IsReplaced("fusion") &&
         LayoutsOf(node) != Layouts::kUnknown &&
         LayoutsOf(InputsOf(node)[0].node) != Layouts::kUnknown;
}

bool MayApply(const Graph&, const ObjectPtr& node) {
  return FindPlanned(node->attrs) || IsJoinOfLayers(node);
}

nnvm::NodeEntry ConcatThat(bool hides_gradients, const ObjectPtr& node) {
  abi::Arguments arguments = abi::ArgumentsOf(node->attrs);
  hides_gradients ? void(arguments[kHidesGradients] = "1") : void(arguments.erase(kHidesGradients));
  return abi::MakeEntry("Concat", node->attrs.name, arguments, InputsOf(node));
}

bool Hide(nnvm::Symbol& symbol, Gate& gate) {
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

  bool has_changed = false;
  gate.Replace(symbol, [&](const ObjectPtr& node) {
    if (!IsJoinOfLayers(node) || !hide_gradient.count(node) || gate.use().keeps_every_node ||
        !gate.Admits(node) || gate.Of({node, 0, 0}).shape.ndim() != 4) {
      return nnvm::NodeEntry();
    }
    mxop_count_fused("concat with a blocked gradient");
    return has_changed = true, ConcatThat(true, node);
  });
  return has_changed;
}

nnvm::NodeEntry Undo(const ObjectPtr& node) {
  return FindArgument(node->attrs, kHidesGradients) ? ConcatThat(false, node) : nnvm::NodeEntry();
}

}  // namespace

const Rewrite kHideLayouts{MayApply, Hide, Undo};

}  // namespace mxop
