#include "mxnet/ops/steps.h"

#include <sstream>

#include "mxnet/graph/graph.h"

namespace mxop {

using mxnet::TShape;
using nnvm::NodeAttrs;
using nnvm::Op;

uint32_t InputCount(const NodeAttrs& attrs) { return Number(attrs, "num_args", 0); }

// Each step is a line: its operator, its operands, and its arguments as name=text, between tabs.
std::vector<Step> StepsOf(const NodeAttrs& fused) {
  std::vector<Step> steps;
  std::istringstream lines(*FindArgument(fused, "steps"));
  for (std::string line, op, field; std::getline(lines, line);) {
    std::istringstream fields(line);
    std::getline(fields, op, '\t');
    std::vector<int> operands;
    abi::Arguments arguments;
    while (std::getline(fields, field, '\t')) {
      const size_t sign = field.find('=');
      sign == field.npos ? operands.push_back(std::stoi(field))
                         : void(arguments[field.substr(0, sign)] = field.substr(sign + 1));
    }
    steps.push_back({abi::MakeNode(*Op::Get(op), "", arguments), operands});
  }
  return steps;
}

abi::Arguments ArgumentsForSteps(int inputs, const std::vector<Step>& steps) {
  std::ostringstream text;
  for (const Step& step : steps) {
    text << step.node->op()->name;
    for (const int operand : step.operands) text << '\t' << operand;
    for (const auto& argument : step.node->op()->arguments) {
      std::string given(Text(step.node->attrs, argument.name));
      std::replace_if(
          given.begin(), given.end(), [](char c) { return c == '\t' || c == '\n'; }, ' ');
      if (!given.empty()) text << '\t' << argument.name << '=' << given;
    }
    text << '\n';
  }
  return {{"num_args", std::to_string(inputs)},
          {"steps", text.str()},
          {"hides_output", "0"},
          {"follows_stock", "0"},
          {"hides_gradients", std::string(inputs, '0')}};
}

std::optional<mxnet::ShapeVector> InferSteps(const std::vector<Step>& steps, mxnet::ShapeVector* in,
                                             mxnet::ShapeVector* out) {
  mxnet::ShapeVector shapes = *in;
  shapes.resize(in->size() + steps.size());
  shapes.back() = out->front();
  const auto infer = [&](size_t i) {
    const NodeAttrs& own = steps[i].node->attrs;
    mxnet::ShapeVector operands, results{shapes[in->size() + i]};
    results.resize(OutputCount(own));
    for (const int operand : steps[i].operands) operands.push_back(shapes[operand]);
    abi::GetAttribute<mxnet::FInferShape>(*own.op, "FInferShape")(own, &operands, &results);
    for (size_t k = 0; k < operands.size(); ++k) shapes[steps[i].operands[k]] = operands[k];
    shapes[in->size() + i] = results.front();
  };
  const auto are_known = [&] {
    const auto is_known = [](const TShape& shape) { return mxnet::shape_is_known(shape); };
    return std::all_of(shapes.begin(), shapes.end(), is_known);
  };
  for (size_t i = 0; i < steps.size(); ++i) infer(i);
  for (size_t i = steps.size(); i-- > 0 && !are_known();) infer(i);
  std::copy_n(shapes.begin(), in->size(), in->begin());
  out->front() = shapes.back();
  return are_known() ? std::optional(shapes) : std::nullopt;
}

bool InferFloat32(const NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out) {
  for (int& dtype : *in) AssignDType(attrs, "each input", &dtype, mshadow::kFloat32);
  AssignDType(attrs, "out", &out->front(), mshadow::kFloat32);
  return true;
}

}  // namespace mxop
