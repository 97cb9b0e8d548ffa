// Operators that stay stock's, with a little code round their CPU kernels where those give a wrong
// result, hang or end the process.
#pragma once

#include "cpu/simd.h"
#include "mxnet/abi/abi.h"
#include "mxnet/binding/arguments.h"

namespace mxop {

void RepairAdding();
void RepairSamplers();
void RepairChecks();
void RepairReshapes();
void RepairGradients();

// One call of stock's kernel, whose arrays may be changed before it runs.
struct StockCall {
  const nnvm::NodeAttrs& attrs;
  const mxnet::OpContext& context;
  std::vector<mxnet::TBlob> in;
  const std::vector<mxnet::OpReqType>& requests;
  const std::vector<mxnet::TBlob>& out;
  const mxnet::FCompute& kernel;

  void Run() const { kernel(attrs, context, in, requests, out); }
};

// `repair` takes the place of the operator's kernel, and runs it.
inline void Repair(const std::string& name, std::function<void(StockCall&)> repair) {
  const nnvm::Op& op = *nnvm::Op::Get(name);
  const auto stock = abi::GetAttribute<mxnet::FCompute>(op, "FCompute<cpu>");
  abi::SetAttribute<mxnet::FCompute>(op, "FCompute<cpu>",
                                     [=](const auto& attrs, const auto& context, const auto& in,
                                         const auto& requests, const auto& out) {
                                       StockCall call{attrs, context, in, requests, out, stock};
                                       repair(call);
                                     });
}

inline double ElementOf(const mxnet::TBlob& array, int64_t index) {
  return VisitNumber(DType(array.type_flag_), [&](auto element) {
    return cpu::Convert<double>(static_cast<const decltype(element)*>(array.dptr_)[index]);
  });
}

inline void SetElement(const mxnet::TBlob& array, int64_t index, double value) {
  VisitNumber(DType(array.type_flag_), [&](auto element) {
    static_cast<decltype(element)*>(array.dptr_)[index] = cpu::Convert<decltype(element)>(value);
  });
}

// Outside numpy mode, MXNet takes an empty array for one of unknown shape, and gives it one.
inline void RefuseEmptyInputs(const StockCall& call) {
  if (mxnet::shape_is_known(call.out[0].shape_) && call.out[0].Size() == 0) return;
  for (size_t k = 0; k < call.in.size(); ++k) {
    if (!call.in[k].dptr_ || !mxnet::shape_is_known(call.in[k].shape_) || call.in[k].Size() == 0)
      Refuse(call.attrs, "input ", k, " must not be empty");
  }
}

}  // namespace mxop
