// dot with a csr array as its first operand, as in linear models and graph convolutions.
//
// `first` is where the operator's own inputs begin: the backward pass has dy before them.
#pragma once

#include "mxnet/binding/call.h"

namespace mxop {

bool SupportsSparseDot(const Call& call, int first);

void SparseDot(Call& call, int first);

// If the other operand's gradient is dense, as it is by default, MXNet would first make the csr
// array dense too. That can take a thousand times as long as the product.
void KeepCsrInBackwardPass(const nnvm::Op& backward);

}  // namespace mxop
