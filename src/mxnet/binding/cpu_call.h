// For an operator whose pass on a CPU is made of the passes of others.
#pragma once

#include "mxnet/binding/call.h"

namespace mxop {

struct CpuArrays {
  std::vector<mxnet::NDArray> inputs;
  std::vector<mxnet::OpReqType> requests;
  std::vector<mxnet::NDArray> outputs;
};

// What a pass finds in its operands, unknown to itself.
struct Adaptation {
  const Activation* activation = nullptr;
  const mxnet::NDArray* addend = nullptr;  // takes the place of a forward pass's second input
  bool writes_addend_gradient = false;
};

// The call must be on a CPU.
CpuArrays ArraysOf(const Call& call);

std::vector<mxnet::NDArray> AsArrays(const std::vector<mxnet::TBlob>& blobs);

void PerformOnCpu(const Pass& pass, const nnvm::NodeAttrs& attrs, const mxnet::OpContext& context,
                  const CpuArrays& arrays, const Adaptation& adaptation = {});

}  // namespace mxop
