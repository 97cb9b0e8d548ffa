#include "mxnet/concat_guard.h"

#include <algorithm>

#include "mxnet/abi.h"

namespace mxop {

void GuardConcatGradient() {
  using Arrays = std::vector<mxnet::NDArray>;
  constexpr int kWidestBlock = 16;  // channels
  constexpr const char* kKey = "FComputeEx<cpu>";
  const nnvm::Op& op = *nnvm::Op::Get("_backward_Concat");
  const auto stock = abi::GetAttribute<mxnet::FComputeEx>(op, kKey);
  abi::SetAttribute<mxnet::FComputeEx>(
      op, kKey,
      [=](const auto& attrs, const auto& context, Arrays inputs, const auto& requests,
          const Arrays& parts) {
        mxnet::NDArray& dy = inputs.front();
        const auto cuts_a_block = [&](const mxnet::NDArray& part) {
          return part.shape().ndim() > 1 && part.shape()[1] != dy.shape()[1] &&
                 part.shape()[1] % kWidestBlock != 0;
        };
        if (dy.IsMKLDNNData() && std::any_of(parts.begin(), parts.end(), cuts_a_block)) {
          dy = dy.Reorder2Default();
        }
        stock(attrs, context, inputs, requests, parts);
      });
}

}  // namespace mxop
