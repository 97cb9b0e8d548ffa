#include "mxnet/binding/layout_rules.h"

#include <unordered_set>

#include "mxnet/binding/arguments.h"
#include "mxnet/graph/graph.h"
#include "mxnet/ops/fused_norms.h"
#include "mxnet/settings.h"

namespace mxop {
namespace {

using mxnet::NDArray;
using nnvm::NodeAttrs;
using nnvm::ObjectPtr;

const auto [kHidesOutput, kHidesDataGradient, kHidesAddendGradient] = kLayoutArguments;

// ---- Where stock's results are blocked

// Stock reshapes any other data, which makes it plain.
bool StockBatchNormKeepsLayout(const NodeAttrs& attrs, const NDArray& x) {
  return x.shape().ndim() == 4 && Number(attrs, "axis", 1) == 1;
}

bool FusedMayStayBlocked(const NodeAttrs& attrs, const NDArray& x, const NDArray& other,
                         bool is_backward) {
  if (Flag(attrs, is_backward ? kHidesDataGradient : kHidesOutput, false)) return true;
  if (!StockBatchNormKeepsLayout(attrs, x)) return false;
  if (is_backward) return Text(attrs, "norm") == "BatchNorm";
  return FollowsStocksLayout(attrs) && other.IsMKLDNNData();
}

// ---- What a graph hides

// These take data and gradients in any layout, and that of their results depends on neither.
bool ChoosesItsLayouts(const ObjectPtr& node) {
  return IsOneOf(OperatorOf(node), {"Convolution", "Deconvolution", "FullyConnected"});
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
  const bool all_are_data = IsOneOf(OperatorOf(node), {"Concat", "elemwise_add"});
  for (size_t i = 0; i < (all_are_data ? inputs.size() : 1); ++i) data.push_back(inputs[i].node);
  return data;
}

}  // namespace

bool FollowsStocksLayout(const NodeAttrs& fused) {
  return !Flag(fused, kHidesOutput, true) && Text(fused, "norm") == "BatchNorm" &&
         IsOneOf(Text(fused, "addition"), {"", "elemwise_add"}) &&
         IsOneOf(Text(fused, "activation"), {"Activation", "leaky"});
}

bool MayStayBlocked(const NodeAttrs& attrs, const NDArray& x, const NDArray& other,
                    bool is_addend_gradient) {
  if (!x.IsMKLDNNData() || x.IsView()) return false;
  if (is_addend_gradient) return Flag(attrs, kHidesAddendGradient, false);
  constexpr std::string_view kBackward = "_backward";
  std::string_view op = attrs.op->name;
  const bool is_backward = op.substr(0, kBackward.size()) == kBackward;
  if (IsFusedNorm(attrs)) return FusedMayStayBlocked(attrs, x, other, is_backward);

  op.remove_prefix(is_backward ? kBackward.size() + 1 : op[0] == '_');
  if (IsOneOf(op, {"BatchNorm", "contrib_BatchNormWithReLU", "mxop_batch_norm"})) {
    return StockBatchNormKeepsLayout(attrs, x);
  }
  // The gradient of stock's activations has the layout of dy.
  return op == "LeakyReLU" && Text(attrs, "act_type") != "prelu" && other.IsMKLDNNData();
}

void FindHiddenLayouts(const nnvm::Symbol& symbol) {
  const Graph graph(symbol);
  // The nodes whose output may get a blocked gradient, and those whose output may be blocked.
  std::unordered_set<ObjectPtr> hide_gradient, hide_output;
  const auto hide_all_gradients = [&](const std::vector<ObjectPtr>& nodes) {
    return std::all_of(nodes.begin(), nodes.end(),
                       [&](const ObjectPtr& node) { return hide_gradient.count(node); });
  };
  for (const ObjectPtr& node : graph.nodes()) {
    if (ChoosesItsLayouts(node) || IsOurNorm(node) ||
        (PassesLayoutsOn(node) && hide_all_gradients(DataInputsOf(node)))) {
      hide_gradient.insert(node);
    }
  }

  const auto hides = [&](const Graph::Reader& reader) {
    const ObjectPtr& node = reader.node;
    if (!node) return false;
    if (ChoosesItsLayouts(node) || OperatorOf(node) == "Flatten") return reader.input == 0;
    // A blocked output can make a later operator's gradient blocked, which an addition then hands
    // to its other term.
    const bool passes_on = PassesLayoutsOn(node) && hide_gradient.count(node);
    return (passes_on || IsOurNorm(node)) && hide_output.count(node);
  };
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const std::vector<Graph::Reader>& readers = graph.ReadersOf(*node);
    if (std::all_of(readers.begin(), readers.end(), hides)) hide_output.insert(*node);
    if (!IsFusedNorm((*node)->attrs)) continue;
    const std::vector<ObjectPtr> data = DataInputsOf(*node);
    for (auto& [key, text] : (*node)->attrs.dict) {
      if (key == kHidesOutput) text = std::to_string(hide_output.count(*node));
      if (key == kHidesDataGradient) text = std::to_string(hide_gradient.count(data.front()));
      if (key == kHidesAddendGradient) text = std::to_string(hide_gradient.count(data.back()));
    }
  }
}

}  // namespace mxop
