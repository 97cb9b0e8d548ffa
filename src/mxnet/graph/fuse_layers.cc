// For prediction: drops the operators that only copy, and makes each convolution or dense layer one
// operator of ops/fused_layer.h with what follows it.
#include <unordered_set>

#include "mxnet/graph/gather.h"
#include "mxnet/graph/hidden_layouts.h"
#include "mxnet/graph/rewrite.h"
#include "mxnet/ops/fused_layer.h"

namespace mxop {
namespace layers {

using nnvm::NodeEntry;
using nnvm::ObjectPtr;
using Nodes = std::unordered_set<ObjectPtr>;

constexpr size_t kMostSteps = 12;

bool IsOn() { return IsReplaced("serving") && IsReplaced("fusion"); }

// An output must stay an array of its own, with its own name.
bool OnlyCopies(const Graph& graph, const ObjectPtr& node) {
  const auto& readers = graph.ReadersOf(node);
  const auto is_operator = [](const Graph::Reader& reader) { return bool(reader.node); };
  return IsOneOf(OperatorOf(node), {"Dropout", "_copy", "BlockGrad"}) &&
         Text(node->attrs, "mode") != "always" && !InputsOf(node)[0].node->is_variable() &&
         std::all_of(readers.begin(), readers.end(), is_operator);
}

bool MayApply(const Graph& graph, const ObjectPtr& node) {
  return IsOn() &&
         (OnlyCopies(graph, node) || (RoleOf(node->attrs) == Role::kLayer && HasWideVectors()));
}

class Finder {
 public:
  Finder(const Graph& graph, const GraphUse& use) : graph_(graph) {
    std::vector<NodeEntry> entries;  // each node's output, and then its inputs
    std::vector<ObjectPtr> nodes;
    for (const ObjectPtr& node : graph.nodes()) {
      order_.emplace(node, order_.size());
      if (RoleOf(node->attrs) == Role::kNone || !abi::LinksOf(*node).control_deps.empty() ||
          Flag(node->attrs, "output_mean_var", false)) {
        continue;
      }
      nodes.push_back(node), entries.emplace_back(node, 0, 0);
      entries.insert(entries.end(), InputsOf(node).begin(), InputsOf(node).end());
    }
    const std::vector<ShapeAndDType> found = use.infer(entries);
    auto next = found.begin();
    for (size_t i = 0; i < nodes.size() && !found.empty(); ++i) {
      mxnet::ShapeVector shapes;
      bool suits = true;
      for (size_t left = 1 + InputsOf(nodes[i]).size(); left--; ++next) {
        const mxnet::TShape& shape = shapes.emplace_back(next->shape);
        suits &= next->dtype == mshadow::kFloat32 && shape.ndim() > 0 &&
                 *std::min_element(shape.begin(), shape.end()) > 0;
      }
      if (suits) free_[nodes[i]] = {shapes[0], {shapes.begin() + 1, shapes.end()}};
    }
  }

  // Takes the most steps from `layer` on of which only the last is read from outside.
  std::vector<ObjectPtr> Take(const ObjectPtr& layer) {
    if (RoleOf(layer->attrs) != Role::kLayer || !free_.count(layer)) return {};
    std::vector<ObjectPtr> steps;
    std::map<size_t, ObjectPtr> waiting{{order_.at(layer), layer}};  // the steps' readers
    size_t closed = 0;
    for (int addends = 0, slopes = 0; !waiting.empty() && steps.size() < kMostSteps;) {
      const ObjectPtr node = waiting.extract(waiting.begin()).mapped();
      if (!node || !Suits(node, layer, steps)) break;
      for (size_t k = 0; RoleOf(node->attrs) == Role::kMap && k < InputsOf(node).size(); ++k) {
        const bool is_step = std::count(steps.begin(), steps.end(), InputsOf(node)[k].node);
        // A slope that is itself a step would not be one value for each channel.
        if (k && OperatorOf(node) == "LeakyReLU") {
          slopes += 1 + is_step;
        } else {
          addends += !is_step;
        }
      }
      if (addends > 1 || slopes > 1) break;
      steps.push_back(node);
      if (waiting.empty()) closed = steps.size();
      for (const Graph::Reader& reader : graph_.ReadersOf(node)) {
        waiting.emplace(reader.node ? order_.at(reader.node) : order_.size(), reader.node);
      }
    }
    steps.resize(closed);
    for (const ObjectPtr& step : steps) free_.erase(step);
    return steps;
  }

 private:
  bool Suits(const ObjectPtr& node, const ObjectPtr& layer,
             const std::vector<ObjectPtr>& before) const {
    const Role role = RoleOf(node->attrs);
    if (!free_.count(node) || (role == Role::kLayer && node != layer)) return false;
    if (role == Role::kNorm && (before.size() > 1 || graph_.ReadersOf(layer).size() > 1 ||
                                InputsOf(node)[0].node != layer)) {
      return false;
    }
    return SuitsLayer(node->attrs, free_.at(node).operands, layer->attrs, free_.at(layer).output);
  }

  struct Shapes {
    mxnet::TShape output;
    mxnet::ShapeVector operands;
  };

  const Graph& graph_;
  std::unordered_map<ObjectPtr, size_t> order_;
  std::unordered_map<ObjectPtr, Shapes> free_;  // the nodes that may still become steps
};

bool Fuse(nnvm::Symbol& symbol, const GraphUse& use) {
  const Graph given(symbol);
  const auto may_apply = [&](const ObjectPtr& node) { return MayApply(given, node); };
  if (use.keeps_every_node || std::none_of(given.nodes().begin(), given.nodes().end(), may_apply) ||
      !use.only_predicts()) {
    return false;
  }
  ReplaceNodes(symbol, [&](const ObjectPtr& node) {
    return OnlyCopies(given, node) ? InputsOf(node)[0] : NodeEntry();
  });
  if (!HasWideVectors()) return true;
  const Graph graph(symbol);
  Finder finder(graph, use);
  std::unordered_map<ObjectPtr, Nodes> by_last;
  for (const ObjectPtr& node : graph.nodes()) {
    const std::vector<ObjectPtr> steps = finder.Take(node);
    if (!steps.empty()) by_last[steps.back()] = {steps.begin(), steps.end()};
  }
  ReplaceNodes(symbol, [&](const ObjectPtr& node) {
    if (!by_last.count(node)) return NodeEntry();
    mxop_count_fused("layer in prediction");
    return Gather(kFusedLayer, node,
                  [&](const ObjectPtr& other) { return by_last[node].count(other); });
  });
  FindHiddenLayouts(symbol);
  return true;
}

}  // namespace layers

const Rewrite kFuseLayers{layers::MayApply, layers::Fuse, nullptr};

}  // namespace mxop
