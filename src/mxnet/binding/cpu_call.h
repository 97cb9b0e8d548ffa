// A Call on the CPU. An operator whose pass is made of the passes of others makes its own.
#pragma once

#include "mxnet/binding/call.h"

namespace mxop {

struct CpuArrays {
  std::vector<mxnet::NDArray> inputs;
  std::vector<mxnet::OpReqType> requests;
  std::vector<mxnet::NDArray> outputs;
  bool are_temporary = false;  // the dense copies of sparse arrays, which do not outlast the call
};

// The call must be on a CPU.
CpuArrays ArraysOf(const Call& call);
const mxnet::NDArray& InputOf(const Call& call, int input);

bool HasSparseArrays(const Call& call);

void PerformOnCpu(const Pass& pass, const nnvm::NodeAttrs& attrs, const mxnet::OpContext& context,
                  const CpuArrays& arrays, const Fused& fused = {}, bool may_write_blocked = false);

// Performs the service's pass, or returns false with nothing done. Either way the call is counted.
[[nodiscard]] bool ServeOnCpu(const Service& service, const Usage& usage,
                              const nnvm::NodeAttrs& attrs, const mxnet::OpStatePtr* state,
                              const mxnet::OpContext& context,
                              const std::vector<mxnet::NDArray>& inputs,
                              const std::vector<mxnet::OpReqType>& requests,
                              const std::vector<mxnet::NDArray>& outputs, bool are_temporary);

}  // namespace mxop
