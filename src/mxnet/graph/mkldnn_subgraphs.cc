// MXNet's own fused layers, which optimize_for("MKLDNN") makes, and so does any executor that only
// predicts. Stock's kernels keep their first weights for good, whatever is set later.
#include "mxnet/binding/cpu_call.h"
#include "mxnet/graph/fused_layer.h"

namespace mxop {
namespace {

using mxnet::OpStatePtr;
using nnvm::NodeAttrs;
using nnvm::ObjectPtr;

struct Subgraph {
  ObjectPtr layer;  // a fused layer with the same inputs, or null
  OpStatePtr stock;
  bool is_quantized;
  std::vector<size_t> weights = {};  // the inputs that a quantized layer packs, with the bias
  std::vector<std::pair<const void*, size_t>> versions = {};  // of those, when it last did
};

// Quantizing them again takes far longer than the layer. So it is done only after a write that the
// engine knows of.
bool HasNewWeights(Subgraph& own, const std::vector<mxnet::NDArray>& inputs) {
  decltype(own.versions) now;
  for (const size_t k : own.weights) now.emplace_back(inputs[k].var(), inputs[k].version());
  return std::exchange(own.versions, now) != now;
}

// Those of the graph's inputs that are no data of the layer, and no addend of its sum.
std::vector<size_t> WeightsOf(const NodeAttrs& attrs) {
  const Graph graph(*abi::SubgraphsOf(attrs).at(0));
  std::vector<size_t> weights;
  size_t input = 0;
  for (const ObjectPtr& node : graph.nodes()) {
    if (!node->is_variable()) continue;
    const Graph::Reader& reader = graph.ReadersOf(node).at(0);
    if (reader.input > 0 && OperatorOf(reader.node) != "elemwise_add") weights.push_back(input);
    ++input;
  }
  return weights;
}

ObjectPtr AsFusedLayer(const NodeAttrs& attrs, const mxnet::ShapeVector& shapes,
                       const std::vector<int>& dtypes) {
  const nnvm::Symbol& symbol = *abi::SubgraphsOf(attrs).at(0);
  const auto is_operator = [](const ObjectPtr& node) { return !node->is_variable(); };
  const Graph graph(symbol);
  for (const ObjectPtr& node : graph.nodes()) {
    const Role role = RoleOf(node->attrs);
    if (is_operator(node) && role == Role::kNone) return nullptr;
    if (role == Role::kNorm && Number(node->attrs, "axis", 1) != 1) return nullptr;
  }
  const auto is_empty = [](const mxnet::TShape& shape) { return shape.Size() == 0; };
  if (std::count(dtypes.begin(), dtypes.end(), mshadow::kFloat32) != int(dtypes.size()) ||
      std::any_of(shapes.begin(), shapes.end(), is_empty)) {
    return nullptr;
  }
  const ObjectPtr layer = FusedLayer({symbol.outputs.at(0).node, is_operator}, false).node;
  return InputsOf(layer).size() == shapes.size() ? layer : nullptr;
}

void Serve(const nnvm::Op& op, const nnvm::Op&) {
  const auto create = abi::GetAttribute<mxnet::FCreateOpState>(op, "FCreateOpState");
  const auto stock = abi::GetAttribute<mxnet::FStatefulComputeEx>(op, "FStatefulComputeEx<cpu>");
  abi::SetAttribute<mxnet::FCreateOpState>(
      op, "FCreateOpState",
      [=](const NodeAttrs& attrs, mxnet::Context context, const auto&... inputs) {
        const bool is_quantized = Flag(attrs, "quantized", false);
        const ObjectPtr layer = is_quantized ? nullptr : AsFusedLayer(attrs, inputs...);
        return abi::MakeState(std::make_shared<Subgraph>(
            Subgraph{layer, layer ? OpStatePtr() : create(attrs, context, inputs...), is_quantized,
                     is_quantized ? WeightsOf(attrs) : std::vector<size_t>()}));
      });
  Service service{RunFusedLayer, nullptr};
  service.blocked_in_stock = [](const Call&) { return true; };  // as ConvolutionShape says
  const Usage usage("fused layer");
  abi::SetAttribute<mxnet::FStatefulComputeEx>(
      op, "FStatefulComputeEx<cpu>",
      [=, &op](const OpStatePtr& state, const mxnet::OpContext& context, const auto&... arrays) {
        Subgraph& own = state.get_state<Subgraph>();
        if (own.layer) {
          if (ServeOnCpu(service, usage, own.layer->attrs, nullptr, context, arrays..., false))
            return;
          // Stock's kernel fails too, and leaves work queued that later writes to freed memory.
          throw dmlc::Error(op.name + ": its inputs must be dense, but one is sparse");
        }
        usage.Count(own.is_quantized ? "it is quantized" : "it is not of float32 rows or images");
        if (!own.is_quantized || HasNewWeights(own, std::get<0>(std::tie(arrays...))))
          abi::ForgetWeights(own.stock);
        stock(own.stock, context, arrays...);
      });
  // Ours would have to copy an addend that is also its output.
  if (const auto in_place = abi::GetAttribute<nnvm::FInplaceOption>(op, "FInplaceOption")) {
    abi::SetAttribute<nnvm::FInplaceOption>(op, "FInplaceOption", [=](const NodeAttrs& attrs) {
      return Flag(attrs, "quantized", false) ? in_place(attrs) : std::vector<std::pair<int, int>>();
    });
  }
}

void Define(Definition& definition) { definition.adjust = Serve; }

const Registrar kConvolution({.name = "_sg_mkldnn_conv",
                              .define = Define,
                              .origin = Origin::kInternal,
                              .feature = "serving"});
const Registrar kDense({.name = "_sg_mkldnn_fully_connected",
                        .define = Define,
                        .origin = Origin::kInternal,
                        .feature = "serving"});

}  // namespace
}  // namespace mxop
