#include "mxnet/binding/arrays.h"
#include "mxnet/repairs/repairs.h"

namespace mxop {

// In place, these would give a volume its new shape and leave its elements in their blocks.
void RepairReshapes() {
  for (const char* name : {"Flatten", "Reshape", "expand_dims"}) {
    const nnvm::Op& op = *nnvm::Op::Get(name);
    const auto stock = abi::GetAttribute<mxnet::FComputeEx>(op, "FComputeEx<cpu>");
    abi::SetAttribute<mxnet::FComputeEx>(op, "FComputeEx<cpu>",
                                         [=](const auto& attrs, const auto& context, const auto& in,
                                             const auto& requests, const auto& out) {
                                           if (requests[0] == mxnet::kWriteInplace &&
                                               in[0].shape().ndim() > 4 && in[0].IsMKLDNNData())
                                             PlainOutput(in[0], mxnet::kWriteTo);
                                           stock(attrs, context, in, requests, out);
                                         });
  }
}

}  // namespace mxop
