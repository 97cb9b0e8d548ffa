// For prediction: lets a recurrent layer of Gluon's read its weights where they lie.
#include "mxnet/graph/rewrite.h"
#include "mxnet/ops/product/recurrent.h"
#include "mxnet/settings.h"
#include "mxnet/usage.h"

namespace mxop {
namespace {

using nnvm::NodeEntry;
using nnvm::ObjectPtr;

constexpr size_t kParameters = 1;  // among RNN's inputs

bool ReadsJoinedParameters(const Graph&, const ObjectPtr& node) {
  return OperatorOf(node) == "RNN" && IsReplaced("RNN") && IsReplaced("serving") &&
         IsReplaced("fusion") &&
         OperatorOf(InputsOf(node)[kParameters].node) == "_rnn_param_concat";
}

// None unless the vector is just the layer's weights and biases, each flattened.
std::vector<NodeEntry> FindParts(const ObjectPtr& layer, const Gate& gate) {
  const ObjectPtr joined = InputsOf(layer)[kParameters].node;
  const Gate::Facts& data = gate.Of(InputsOf(layer)[0]);
  if (!gate.AdmitsForPrediction(layer) || !gate.AdmitsForPrediction(joined) || !data.has_shape() ||
      !gate.IsAllFloat32(joined)) {
    return {};
  }
  std::vector<NodeEntry> parts;
  mxnet::ShapeVector shapes;
  for (const NodeEntry& flat : InputsOf(joined)) {
    const bool flattens =
        IsOneOf(OperatorOf(flat.node), {"Reshape", "_np_reshape", "_npx_reshape"});
    if (!flattens || !gate.AdmitsForPrediction(flat.node)) return {};
    shapes.push_back(gate.Of(parts.emplace_back(InputsOf(flat.node)[0])).shape);
  }
  return shapes == PartsOf(layer->attrs, data.shape) ? parts : std::vector<NodeEntry>();
}

bool Unjoin(nnvm::Symbol& symbol, Gate& gate) {
  const Graph graph(symbol);
  bool has_changed = false;
  for (const ObjectPtr& node : graph.nodes()) {
    if (!ReadsJoinedParameters(graph, node)) continue;
    const std::vector<NodeEntry> parts = FindParts(node, gate);
    if (parts.empty() || !gate.OnlyPredicts()) continue;
    // In place, since its readers take several outputs. The two operators have the same parser.
    node->attrs.op = nnvm::Op::Get(kRecurrentInParts);
    std::vector<NodeEntry>& inputs = InputsOf(node);
    inputs.insert(inputs.erase(inputs.begin() + kParameters), parts.begin(), parts.end());
    mxop_count_fused("RNN with its parameters apart");
    has_changed = true;
  }
  return has_changed;
}

}  // namespace

const Rewrite kUnjoinParameters{ReadsJoinedParameters, Unjoin, nullptr};

}  // namespace mxop
