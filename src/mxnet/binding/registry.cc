#include "mxnet/binding/registry.h"

#include <algorithm>
#include <string>

namespace mxop {

using mxnet::OpContext;
using mxnet::OpReqType;
using mxnet::TBlob;
using nnvm::NodeAttrs;
using nnvm::Op;

namespace {

Op& FindOrAdd(const std::string& name) {
  return dmlc::Registry<Op>::Get()->__REGISTER_OR_GET__(name);
}

template <class Value>
void CopyAttribute(const Op& from, const Op& to, const char* key) {
  abi::SetAttribute(to, key, abi::GetAttribute<Value>(from, key));
}

// What an explicit operator shares with stock's: its arguments, inputs, outputs and resources.
void CopyInterface(const Op& from, Op& to) {
  to.arguments = from.arguments;
  to.attr_parser = from.attr_parser;
  to.num_inputs = from.num_inputs;
  to.num_outputs = from.num_outputs;
  to.get_num_inputs = from.get_num_inputs;
  to.get_num_outputs = from.get_num_outputs;
  CopyAttribute<nnvm::FListInputNames>(from, to, "FListInputNames");
  CopyAttribute<nnvm::FListOutputNames>(from, to, "FListOutputNames");
  CopyAttribute<nnvm::FNumVisibleOutputs>(from, to, "FNumVisibleOutputs");
  CopyAttribute<nnvm::FMutateInputs>(from, to, "FMutateInputs");
  CopyAttribute<nnvm::FInplaceOption>(from, to, "FInplaceOption");
  CopyAttribute<nnvm::FSetInputVarAttrOnCompose>(from, to, "FSetInputVarAttrOnCompose");
  CopyAttribute<mxnet::FResourceRequest>(from, to, "FResourceRequest");
}

// Only libmxnet can make nodes (abi.h), so stock makes the backward node and this redirects it.
nnvm::FGradient Redirected(const nnvm::FGradient& gradient, const Op* backward) {
  return [=](const nnvm::ObjectPtr& node, const std::vector<nnvm::NodeEntry>& output_gradients) {
    static const Op* const zeros = Op::Get("zeros_like");
    std::vector<nnvm::NodeEntry> gradients = gradient(node, output_gradients);
    NodeAttrs& attrs = gradients.front().node->attrs;
    if (attrs.op != zeros) attrs.op = backward;
    return gradients;
  };
}

mxnet::FCompute CountedAsStock(const Usage& usage, const mxnet::FCompute& stock_gpu) {
  if (!stock_gpu) return nullptr;
  return [=](const auto&... arguments) {
    usage.Count("mxop has no GPU kernel for it");
    stock_gpu(arguments...);
  };
}

void SetKernels(const Definition& definition, const std::string& name, const Op& op,
                const Op& stock, const Pass& pass, int data, const mxnet::FCompute& stock_gpu) {
  Service service{pass, nullptr};
  service.name = name, service.stock_overwrites = definition.stock_overwrites;
  service.takes_sparse = definition.takes_sparse;
  if (const auto supports = definition.supports) {
    service.supports = [=](const Call& call) { return supports(call, data); };
  }
  if (const auto blocked = definition.blocked_in_stock) {
    service.blocked_in_stock = [=](const Call& call) { return blocked(call, data); };
  }
  if (definition.make_state) {
    SetStatefulCpuKernel(op, service);
    return SetStatefulGpuKernel(op, service.UsageFor(op), &pass == &definition.forward);
  }
  SetCpuKernel(op, stock, service);
  if (stock_gpu && definition.on_gpus)
    return SetGpuKernel(op, service, stock_gpu, definition.capture);
  abi::SetAttribute(op, "FCompute<gpu>", CountedAsStock(service.UsageFor(op), stock_gpu));
  if (stock_gpu && definition.capture == Capture::kNever) AllowCapture(op, [] { return false; });
}

struct OpPair {
  Op& forward;
  Op& backward;
};

void Install(const Definition& definition, const std::string& name, OpPair ops, OpPair stock) {
  auto [forward, backward] = ops;
  // A backward node gets arguments that its forward node has checked, so stock's parser will do.
  if (definition.parse) forward.attr_parser = abi::ForMxnet(definition.parse);
  if (definition.make_state) SetStateMaker(forward, definition.make_state);
  SetKernels(definition, name, forward, stock.forward, definition.forward, 0,
             definition.stock_gpu_forward);
  abi::SetAttribute(forward, "FInferShape", definition.infer_shape);
  abi::SetAttribute(forward, "FInferType", definition.infer_type);
  if (!definition.backward) return abi::SetAttribute(forward, "FGradient", definition.gradient);
  SetKernels(definition, name + " backward", backward, stock.backward, definition.backward,
             definition.backward_data, definition.stock_gpu_backward);
  abi::SetAttribute(forward, "FGradient", Redirected(definition.gradient, &backward));
  abi::SetAttribute(backward, "TIsBackward", true);
  if (definition.works_in_place) return;
  for (Op* op : {&forward, &backward})
    abi::SetAttribute<nnvm::FInplaceOption>(*op, "FInplaceOption", nullptr);
}

std::vector<Operator>& List() {
  static auto& operators = *new std::vector<Operator>;
  return operators;
}

}  // namespace

// One that borrows comes first, while the operator whose arguments it borrows is stock's.
Registrar::Registrar(const Operator& op) {
  const auto key = [](const Operator& a) { return std::pair(a.origin, std::string_view(a.name)); };
  const auto before = [&](const Operator& a, const Operator& b) { return key(a) < key(b); };
  List().insert(std::upper_bound(List().begin(), List().end(), op, before), op);
}

const std::vector<Operator>& Operators() { return List(); }

const Traits& TraitsOf(const NodeAttrs& attrs) {
  static const auto& by_name = *[] {
    auto* all = new std::unordered_map<std::string_view, Traits>{{"", {}}};
    for (const Operator& op : Operators()) (*all)[op.name] = op.traits;
    return all;
  }();
  const auto found = attrs.op ? by_name.find(attrs.op->name) : by_name.end();
  return found == by_name.end() ? by_name.at("") : found->second;
}

std::optional<Elementwise> Elementwise::OfAny(const NodeAttrs& attrs) {
  const auto& of = TraitsOf(attrs).elementwise;
  return of ? of(attrs) : std::nullopt;
}

std::optional<Elementwise> Elementwise::Of(const NodeAttrs& attrs) {
  return attrs.op && IsReplaced(attrs.op->name) ? OfAny(attrs) : std::nullopt;
}

void Register(const Operator& op) {
  const bool replace = op.origin == Origin::kInternal
                           ? !op.feature || IsReplaced(op.feature)
                           : op.origin == Origin::kReplaces && IsReplaced(op.name);
  if (!op.explicit_name && !replace) return;
  Op& stock_forward = FindOrAdd(op.name);
  const OpPair stock{stock_forward, op.backward ? FindOrAdd(op.backward) : stock_forward};

  Definition definition;
  definition.parse = abi::FromMxnet(stock.forward.attr_parser);
  definition.infer_shape = abi::GetAttribute<mxnet::FInferShape>(stock.forward, "FInferShape");
  definition.infer_type = abi::GetAttribute<nnvm::FInferType>(stock.forward, "FInferType");
  definition.gradient = abi::GetAttribute<nnvm::FGradient>(stock.forward, "FGradient");
  definition.stock_gpu_forward = abi::GetAttribute<mxnet::FCompute>(stock.forward, "FCompute<gpu>");
  definition.stock_gpu_backward =
      abi::GetAttribute<mxnet::FCompute>(stock.backward, "FCompute<gpu>");
  // MXNet captures no stateful operator, and stock's kernel may still serve.
  if (abi::GetAttribute<mxnet::FCreateOpState>(stock.forward, "FCreateOpState")) {
    definition.capture = Capture::kNever;
  }
  op.define(definition);

  if (op.explicit_name) {
    const OpPair own{FindOrAdd(op.explicit_name),
                     FindOrAdd(std::string("_backward_") + op.explicit_name)};
    own.forward.description = op.description;
    CopyInterface(stock.forward, own.forward);
    CopyInterface(stock.backward, own.backward);
    if (definition.keeps_second_order) {
      CopyAttribute<nnvm::FGradient>(stock.backward, own.backward, "FGradient");
    }
    Install(definition, op.explicit_name, own, stock);
    if (definition.adjust) definition.adjust(own.forward, own.backward);
  }
  if (!replace) return;
  if (definition.forward)
    Install(definition, op.reported_as ? op.reported_as : op.name, stock, stock);
  if (definition.adjust) definition.adjust(stock.forward, stock.backward);
}

void MakeStateless(Definition& definition, const char* forward_name) {
  const std::string backward_name = std::string("_backward_") + forward_name;
  for (const char* name : {forward_name, backward_name.c_str()}) {
    abi::SetAttribute(*Op::Get(name), "FCompute<cpu>",
                      StockStatefulKernel(forward_name, name, "FStatefulCompute<cpu>"));
    if (!abi::HasFeature("CUDA")) continue;
    (name == forward_name ? definition.stock_gpu_forward : definition.stock_gpu_backward) =
        StockStatefulKernel(forward_name, name, "FStatefulCompute<gpu>");
  }
}

mxnet::FCompute StockStatefulKernel(const char* forward_name, const char* name, const char* key) {
  const auto create =
      abi::GetAttribute<mxnet::FCreateOpState>(*Op::Get(forward_name), "FCreateOpState");
  const auto compute = abi::GetAttribute<mxnet::FStatefulCompute>(*Op::Get(name), key);
  if (!compute) return nullptr;
  return [=](const NodeAttrs& attrs, const OpContext& context, const std::vector<TBlob>& inputs,
             const std::vector<OpReqType>& requests, const std::vector<TBlob>& outputs) {
    // The state takes one of each per forward input, but looks only at the first dtype.
    const mxnet::ShapeVector shapes(inputs.size(), inputs.front().shape_);
    const std::vector<int> dtypes(inputs.size(), inputs.front().type_flag_);
    compute(create(attrs, context.run_ctx.ctx, shapes, dtypes), context, inputs, requests, outputs);
  };
}

}  // namespace mxop
