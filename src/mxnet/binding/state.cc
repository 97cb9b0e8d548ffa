#include "mxnet/binding/state.h"

namespace mxop {

using mxnet::OpStatePtr;

const OpStatePtr* CountIfStocks(const OpStatePtr& state, const Usage& usage) {
  const NodeState& node = NodeState::In(state, usage.name());
  if (node.own) return nullptr;
  usage.Count(node.stock_reason);
  return &node.stock;
}

StateChoice ForNumbersOnCpus(const nnvm::NodeAttrs&, mxnet::Context context,
                             const mxnet::ShapeVector&, const std::vector<int>& dtypes) {
  if (context.dev_mask() == mshadow::gpu::kDevMask)
    return {nullptr, "mxop has no GPU kernel for it"};
  if (!IsFloat(DType(dtypes[0])) && !IsInteger(DType(dtypes[0])))
    return {nullptr, "its data is not numbers"};
  return {std::make_shared<State>()};
}

namespace {

// Imperative code makes a state for each call, and a node takes longer to make than a small pass.
nnvm::ObjectPtr NodeWith(const nnvm::NodeAttrs& attrs) {
  constexpr size_t kMostNodes = 64;
  thread_local std::map<std::pair<const nnvm::Op*, abi::Arguments>, nnvm::ObjectPtr> unnamed;
  if (!attrs.name.empty()) return abi::MakeNode(*attrs.op, attrs.name, abi::ArgumentsOf(attrs));
  if (unnamed.size() > kMostNodes) unnamed.clear();
  const auto entry = unnamed.try_emplace({attrs.op, abi::ArgumentsOf(attrs)}).first;
  if (!entry->second) entry->second = abi::MakeNode(*attrs.op, "", entry->first.second);
  return entry->second;
}

}  // namespace

void SetStateMaker(const nnvm::Op& forward, const StateMaker& make) {
  const auto make_stock = abi::GetAttribute<mxnet::FCreateOpState>(forward, "FCreateOpState");
  abi::SetAttribute<mxnet::FCreateOpState>(
      forward, "FCreateOpState", [=](const nnvm::NodeAttrs& attrs, const auto&... inputs) {
        const auto [own, stock_reason] = make(attrs, inputs...);
        const auto state = std::make_shared<NodeState>(
            NodeState{&NodeState::kMark, NodeWith(attrs), own, stock_reason,
                      own ? OpStatePtr() : make_stock(attrs, inputs...)});
        return abi::MakeState(state);
      });
}

void SetStatefulGpuKernel(const nnvm::Op& op, const Usage& usage, bool is_forward) {
  const auto stock = abi::GetAttribute<mxnet::FStatefulCompute>(op, "FStatefulCompute<gpu>");
  if (!stock) return;
  abi::SetAttribute<mxnet::FStatefulCompute>(
      op, "FStatefulCompute<gpu>", [=](const OpStatePtr& state, const auto&... rest) {
        if (const OpStatePtr* of_stock = CountIfStocks(state, usage))
          return stock(*of_stock, rest...);
        usage.Count(nullptr);
        state.get_state<NodeState>().own->RunOnGpu(is_forward, rest...);
      });
}

}  // namespace mxop
