#include "mxnet/graph/gate.h"

#include <mxnet/c_api.h>

#include "mxnet/binding/arguments.h"
#include "mxnet/binding/stock.h"

namespace mxop {
namespace {

using nnvm::NodeEntry;
using nnvm::ObjectPtr;

// Of the symbol's outputs. None if inference fails.
std::optional<std::vector<Gate::Facts>> InferShapesAndDTypes(nnvm::Symbol symbol,
                                                             const GraphInputs& given) {
  // Each of these is for the arguments, the outputs and the auxiliary states.
  uint32_t counts[3];
  const int *ranks[3], **shapes[3], *dtypes[3];
  int is_complete;
  if (MXSymbolInferShapePartialEx(&symbol, given.shape_count, given.names, given.shape_starts,
                                  given.shapes, &counts[0], &ranks[0], &shapes[0], &counts[1],
                                  &ranks[1], &shapes[1], &counts[2], &ranks[2], &shapes[2],
                                  &is_complete) != 0 ||
      MXSymbolInferTypePartial(&symbol, given.count, given.names, given.dtypes, &counts[0],
                               &dtypes[0], &counts[1], &dtypes[1], &counts[2], &dtypes[2],
                               &is_complete) != 0) {
    return {};
  }
  std::vector<Gate::Facts> found;
  for (size_t i = 0; i < symbol.outputs.size(); ++i) {
    const int* shape = shapes[1][i];
    found.push_back({mxnet::TShape(shape, shape + std::max(ranks[1][i], 0)), dtypes[1][i]});
  }
  return found;
}

int StorageOfVariable(const nnvm::NodeAttrs& variable, const GraphInputs& given) {
  const size_t k = std::find(given.names, given.names + given.count, variable.name) - given.names;
  if (k < given.count && given.storages[k] >= 0) return given.storages[k];
  return std::max<int>(Number(variable, "__storage_type__", 0), mxnet::kDefaultStorage);
}

}  // namespace

bool AcceptsInputs(const nnvm::Symbol& symbol, const GraphInputs& inputs) {
  return InferShapesAndDTypes(symbol, inputs).has_value();
}

bool Gate::Facts::has_shape() const {
  return shape.ndim() > 0 && *std::min_element(shape.begin(), shape.end()) > 0;
}

Gate::Gate(const nnvm::Symbol& symbol, GraphUse& use) : use_(use) {
  const Graph graph(symbol);
  nnvm::Symbol all = symbol;
  for (const ObjectPtr& node : graph.nodes()) {
    for (const NodeEntry& input : InputsOf(node)) all.outputs.push_back(input);
  }
  const auto found = InferShapesAndDTypes(all, use.inputs);
  if (!found) return;  // the user's own graph will say what is wrong
  for (size_t i = 0; i < found->size(); ++i) At(all.outputs[i]) = (*found)[i];
  for (const ObjectPtr& node : graph.nodes()) FindStorage({node, 0, 0});

  for (const NodeEntry& output : symbol.outputs) At(output).gets_gradient = true;
  const NodeEntry zeros = abi::MakeEntry("zeros_like", "zeros", {}, {symbol.outputs.at(0)});
  with_storages_.insert(zeros.node), At(zeros).storage = mxnet::kDefaultStorage;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!InputsOf(*node).empty()) FindGradients(*node, zeros);
  }
}

// A forward node's inputs have theirs already, so this recurs only within one backward pass.
int Gate::FindStorage(const NodeEntry& entry) {
  const ObjectPtr& node = entry.node;
  if (!with_storages_.insert(node).second) return At(entry).storage;
  if (node->is_variable()) return At(entry).storage = StorageOfVariable(node->attrs, use_.inputs);
  std::vector<int> in, out(OutputCount(node->attrs), mxnet::kUndefinedStorage);
  for (const NodeEntry& input : InputsOf(node)) in.push_back(FindStorage(input));
  if (!std::count(in.begin(), in.end(), mxnet::kUndefinedStorage) &&
      StockDispatch(*node->op()).Infer(node->attrs, mshadow::cpu::kDevMask, &in, &out)) {
    for (uint32_t k = 0; k < out.size(); ++k) At({node, k, 0}).storage = out[k];
  }
  return At(entry).storage;
}

// The operator makes its backward nodes as it would for MXNet, which shows what each input gets.
// An output stands in for its own gradient.
void Gate::FindGradients(const ObjectPtr& node, const NodeEntry& zeros) {
  const auto differentiate = abi::GetAttribute<nnvm::FGradient>(*node->op(), "FGradient");
  if (!differentiate) return;
  std::vector<NodeEntry> heads;
  bool may_be_sparse = false;
  for (uint32_t k = 0; k < OutputCount(node->attrs); ++k) {
    const NodeEntry output{node, k, 0};
    heads.push_back(At(output).gets_gradient ? output : zeros);
    may_be_sparse |= At(output).may_get_sparse_gradient;
  }
  const std::vector<NodeEntry> gradients = differentiate(node, heads);
  for (size_t k = 0; k < std::min(gradients.size(), InputsOf(node).size()); ++k) {
    if (IsOneOf(OperatorOf(gradients[k].node), {"zeros_like", "_zeros", "_NoGradient"})) continue;
    passes_gradient_.emplace(node, k);
    Facts& input = At(InputsOf(node)[k]);
    input.gets_gradient = true;
    input.may_get_sparse_gradient |=
        may_be_sparse || FindStorage(gradients[k]) != mxnet::kDefaultStorage;
  }
}

const Gate::Facts& Gate::Of(const NodeEntry& entry) const {
  static const Facts& unknown = *new Facts;
  const auto found = facts_.find({entry.node, entry.index});
  return found == facts_.end() ? unknown : found->second;
}

bool Gate::HoldsForAllArrays(const ObjectPtr& node, bool (*holds)(const Facts&)) const {
  const auto holds_for = [&](const NodeEntry& entry) { return holds(Of(entry)); };
  return holds_for({node, 0, 0}) &&
         std::all_of(InputsOf(node).begin(), InputsOf(node).end(), holds_for);
}

bool Gate::AdmitsForPrediction(const ObjectPtr& node) const {
  return !use_.keeps_every_node && !node->is_variable() &&
         abi::LinksOf(*node).control_deps.empty() && HoldsForAllArrays(node, [](const Facts& each) {
           return each.dtype != -1 && each.is_dense();
         });
}

bool Gate::Admits(const ObjectPtr& node) const {
  const Facts& output = Of({node, 0, 0});
  return AdmitsForPrediction(node) && !FindArgument(node->attrs, "__force_mirroring__") &&
         output.gets_gradient && !output.may_get_sparse_gradient;
}

bool Gate::IsAllFloat32(const ObjectPtr& node) const {
  return HoldsForAllArrays(
      node, [](const Facts& each) { return each.dtype == mshadow::kFloat32 && each.has_shape(); });
}

bool Gate::IsConstant(const ObjectPtr& variable) const {
  return variable->is_variable() &&
         std::count(use_.constants, use_.constants + use_.constant_count, variable->attrs.name);
}

void Gate::Replace(nnvm::Symbol& symbol,
                   const std::function<NodeEntry(const ObjectPtr&)>& replace) {
  ReplaceNodes(symbol, [&](const ObjectPtr& node) {
    const NodeEntry entry = replace(node);
    if (entry.node) Equate(entry, {node, 0, 0});
    return entry;
  });
}

}  // namespace mxop
