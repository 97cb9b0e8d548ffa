// Which kernel multiplies some rows by a matrix of weights: stock's, the matrix product, or one of
// the convolutions'. Those fetch many weights better, which matters unless there are many rows too.
#pragma once

#include "mxnet/ops/convolution/convolution.h"

namespace mxop {

struct DenseShape {
  int64_t weights() const { return inputs * outputs; }

  int64_t rows, inputs, outputs;
};

// For a fused layer: kDirect, kBfloat16 or kDots, or kStock to run the operator by itself.
Algorithm ChooseForDenseLayer(const DenseShape& shape, bool has_epilogue = false);

// For a product: kDirect or kDots, or none if the matrix product is as fast.
std::optional<Algorithm> ChooseForProduct(const DenseShape& shape, bool has_bias);

// Whether such a product runs this pass of FullyConnected faster than stock does.
bool BeatsStock(const DenseShape& shape, bool is_backward);

}  // namespace mxop
