// Arguments and indices with which stock divides by zero, or reads outside an array.
#include <cmath>

#include "mxnet/repairs/repairs.h"

namespace mxop {
namespace {

void CheckArguments(const nnvm::Op& op, std::function<void(const nnvm::NodeAttrs&)> check) {
  auto& parser = const_cast<nnvm::Op&>(op).attr_parser;
  parser = abi::ForMxnet(
      decltype(op.attr_parser)([check, stock = abi::FromMxnet(parser)](nnvm::NodeAttrs* attrs) {
        stock(attrs), check(*attrs);
      }));
}

int64_t Checked(const StockCall& call, int input, int64_t index, const char* name, int64_t least,
                int64_t most) {
  const double value = ElementOf(call.in[input], index);
  if (!(value > least - 1 && value < most + 1))
    Refuse(call.attrs, name, " must be from ", least, " to ", most, ", but element ", index, " is ",
           value);
  return value;
}

void CheckAll(const StockCall& call, int input, const char* name, int64_t least, int64_t most) {
  RefuseEmptyInputs(call);
  for (size_t i = 0; i < call.in[input].Size(); ++i) Checked(call, input, i, name, least, most);
}

}  // namespace

void RepairChecks() {
  for (const nnvm::Op* op : dmlc::Registry<nnvm::Op>::List()) {
    for (const auto& argument : op->arguments) {
      const std::string name = argument.name;
      if (name == "num_group" || name == "num_deformable_group") {
        CheckArguments(*op, [name](const nnvm::NodeAttrs& attrs) {
          if (Number(attrs, name, 1) < 1)
            Refuse(attrs, name, " must be at least 1, but is ", Text(attrs, name));
        });
      }
    }
  }
  // Number refuses what is not finite, and no sample would then be accepted.
  for (const char* name :
       {"_random_gamma", "_random_gamma_like", "_random_generalized_negative_binomial",
        "_random_generalized_negative_binomial_like"}) {
    CheckArguments(*nnvm::Op::Get(name), [](const auto& attrs) { Number(attrs, "alpha", 1); });
  }
  // Stock's rule for the shapes takes any negative axis.
  const nnvm::Op& move = *nnvm::Op::Get("_np_moveaxis");
  const auto stock = abi::GetAttribute<mxnet::FInferShape>(move, "FInferShape");
  abi::SetAttribute<mxnet::FInferShape>(
      move, "FInferShape", [=](const auto& attrs, auto* in, auto* out) {
        if (mxnet::ndim_is_known(in->at(0)))
          Axes(attrs, in->at(0), "source"), Axes(attrs, in->at(0), "destination");
        return stock(attrs, in, out);
      });
  // An anchor without a match has -1.
  Repair("_contrib_box_encode", [](StockCall& call) {
    CheckAll(call, 1, "matches", -1, call.in[3].size(1) - 1), call.Run();
  });
  Repair("_contrib_index_copy", [](StockCall& call) {
    CheckAll(call, 1, "index_vector", 0, call.in[0].size(0) - 1), call.Run();
  });
}

}  // namespace mxop
