// For prediction: drops the operators that only copy, and makes each convolution or dense layer one
// operator of fused_layer.h with what follows it.
#include <unordered_set>

#include "mxnet/abi/late_seeding.h"
#include "mxnet/graph/fused_layer.h"
#include "mxnet/graph/rewrite.h"
#include "mxnet/ops/convolution/convolution_choice.h"

namespace mxop {
namespace layers {

using nnvm::NodeEntry;
using nnvm::ObjectPtr;
using Members = std::vector<ObjectPtr>;
using Nodes = std::unordered_set<ObjectPtr>;

constexpr size_t kMostMembers = 12;

bool IsOn() { return IsReplaced("serving") && IsReplaced("fusion"); }

// An output must stay an array of its own, with its own name. BlockGrad stays too, since even a
// block that only predicts makes its gradient's graph, and what lies before may have none.
bool OnlyCopies(const Graph& graph, const ObjectPtr& node) {
  const auto& readers = graph.ReadersOf(node);
  const auto is_operator = [](const Graph::Reader& reader) { return bool(reader.node); };
  return TraitsOf(node->attrs).only_copies && Text(node->attrs, "mode") != "always" &&
         !InputsOf(node)[0].node->is_variable() &&
         std::all_of(readers.begin(), readers.end(), is_operator);
}

bool MayApply(const Graph& graph, const ObjectPtr& node) {
  return IsOn() &&
         (OnlyCopies(graph, node) || (RoleOf(node->attrs) == Role::kLayer && HasWideVectors()));
}

bool IsAmong(const ObjectPtr& node, const Members& members) {
  return std::count(members.begin(), members.end(), node);
}

bool HasSlopes(const ObjectPtr& node) {
  return OperatorOf(node) == "LeakyReLU" && InputsOf(node).size() > 1;
}

// The operands that an elementwise member takes from outside, but for slopes.
int AddendsOf(const ObjectPtr& node, const Members& members) {
  if (RoleOf(node->attrs) != Role::kMap) return 0;
  return std::count_if(InputsOf(node).begin(), InputsOf(node).end() - HasSlopes(node),
                       [&](const NodeEntry& input) { return !IsAmong(input.node, members); });
}

class Finder {
 public:
  Finder(const Graph& graph, const Gate& gate) : graph_(graph), gate_(gate) {
    for (const ObjectPtr& node : graph.nodes()) {
      order_.emplace(node, order_.size());
      if (RoleOf(node->attrs) != Role::kNone && !Flag(node->attrs, "output_mean_var", false) &&
          gate.AdmitsForPrediction(node) && gate.IsAllFloat32(node)) {
        free_.insert(node);
      }
    }
  }

  // Takes the most members from `layer` on of which only the last is read from outside.
  std::vector<ObjectPtr> Take(const ObjectPtr& layer) {
    if (RoleOf(layer->attrs) != Role::kLayer || !free_.count(layer)) return {};
    std::vector<ObjectPtr> members;
    std::map<size_t, ObjectPtr> waiting{{order_.at(layer), layer}};  // the members' readers
    size_t closed = 0;
    for (int addends = 0, slopes = 0; !waiting.empty() && members.size() < kMostMembers;) {
      const ObjectPtr node = waiting.extract(waiting.begin()).mapped();
      if (!node || !Suits(node, layer, members)) break;
      addends += AddendsOf(node, members);
      // A slope that is itself a member would not be one value for each channel.
      if (HasSlopes(node)) slopes += 1 + IsAmong(InputsOf(node)[1].node, members);
      if (addends > 1 || slopes > 1) break;
      members.push_back(node);
      if (waiting.empty()) closed = members.size();
      for (const Graph::Reader& reader : graph_.ReadersOf(node)) {
        waiting.emplace(reader.node ? order_.at(reader.node) : order_.size(), reader.node);
      }
    }
    members.resize(closed);
    for (const ObjectPtr& member : members) free_.erase(member);
    return members;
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
    mxnet::ShapeVector operands;
    for (const NodeEntry& input : InputsOf(node)) operands.push_back(gate_.Of(input).shape);
    return SuitsLayer(node->attrs, operands, layer->attrs, gate_.Of({layer, 0, 0}).shape);
  }

  const Graph& graph_;
  const Gate& gate_;
  std::unordered_map<ObjectPtr, size_t> order_;
  Nodes free_;  // the nodes that may still become members
};

using ByLast = std::unordered_map<ObjectPtr, Members>;

// Makes a depthwise layer one with the 1 × 1 layer before it, and with a narrow one after it.
class Bottlenecks {
 public:
  Bottlenecks(const Graph& graph, const Gate& gate, ByLast& layers)
      : graph_(graph), gate_(gate), layers_(layers) {}

  // The layers come in the graph's order.
  void Join(const ObjectPtr& last) {
    Members& own = layers_.at(last);
    const ObjectPtr layer = own[0], before = InputsOf(layer)[0].node;
    if (!IsOnImages(layer) || !layers_.count(before) || graph_.ReadersOf(before).size() > 1) return;
    const Members& earlier = layers_[before];
    const mxnet::TShape &data = DataOf(layer), &result = gate_.Of({layer, 0, 0}).shape;
    const bool projects = filtered_.count(before);
    const bool filters = Number(layer->attrs, "num_group", 1) == data[1] && result[1] == data[1] &&
                         IsPointwise(earlier[0]) && !projected_.count(before) &&
                         SuitsBottleneck(DataOf(earlier[0]), WindowsOf(layer->attrs)[1], result);
    const bool joins =
        projects ? IsPointwise(layer) && SuitsProjection(data[1], result[1]) : filters;
    if (!joins || HasAddend(earlier)) return;
    if (!projects) mxop_count_fused("inverted bottleneck");
    (projects ? projected_ : filtered_).insert(last);
    own.insert(own.begin(), earlier.begin(), earlier.end());
    layers_.erase(before);
  }

 private:
  const mxnet::TShape& DataOf(const ObjectPtr& layer) const {
    return gate_.Of(InputsOf(layer)[0]).shape;
  }

  bool IsOnImages(const ObjectPtr& layer) const {
    return OperatorOf(layer) == "Convolution" && DataOf(layer).ndim() == 4;
  }

  bool IsPointwise(const ObjectPtr& layer) const {
    const auto is_point = [](Window each) { return each.size * each.stride == 1 && !each.pad; };
    const std::array<Window, 3> windows = WindowsOf(layer->attrs);
    return IsOnImages(layer) && Number(layer->attrs, "num_group", 1) == 1 &&
           std::all_of(windows.begin(), windows.end(), is_point);
  }

  static bool HasAddend(const Members& members) {
    return std::any_of(members.begin(), members.end(),
                       [&](const ObjectPtr& node) { return AddendsOf(node, members) > 0; });
  }

  const Graph& graph_;
  const Gate& gate_;
  ByLast& layers_;
  Nodes filtered_, projected_;  // the last members of those with two layers, and with three
};

bool Fuse(nnvm::Symbol& symbol, Gate& gate) {
  if (gate.use().keeps_every_node || !gate.OnlyPredicts()) return false;
  abi::SeedGeneratorsLate();
  const Graph given(symbol);
  bool has_dropped = false;
  gate.Replace(symbol, [&](const ObjectPtr& node) {
    if (!OnlyCopies(given, node) || !gate.AdmitsForPrediction(node)) return NodeEntry();
    return has_dropped = true, InputsOf(node)[0];
  });
  if (!HasWideVectors()) return has_dropped;
  const Graph graph(symbol);
  Finder finder(graph, gate);
  ByLast by_last;
  for (const ObjectPtr& node : graph.nodes()) {
    const std::vector<ObjectPtr> members = finder.Take(node);
    if (!members.empty()) by_last[members.back()] = members;
  }
  Bottlenecks bottlenecks(graph, gate, by_last);
  for (const ObjectPtr& node : graph.nodes()) {
    if (by_last.count(node)) bottlenecks.Join(node);
  }
  gate.Replace(symbol, [&](const ObjectPtr& node) {
    if (!by_last.count(node)) return NodeEntry();
    mxop_count_fused("layer in prediction");
    const auto is_member = [&](const ObjectPtr& other) { return IsAmong(other, by_last[node]); };
    // A copy that was dropped would have made the output plain.
    return FusedLayer({node, is_member}, !has_dropped);
  });
  return has_dropped || !by_last.empty();
}

}  // namespace layers

const Rewrite kFuseLayers{layers::MayApply, layers::Fuse, nullptr};

}  // namespace mxop
