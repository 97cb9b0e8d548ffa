// Whole products on the matrix kernel: it cuts them to fit the caches, and shares them out.
#pragma once

#include "core/product.h"
#include "cpu/context.h"

namespace mxop::cpu {

// For Gemm::packed_b. It lasts as long as the context.
template <class T>
const T* Pack(const Matrix<const T>& b, bool in_bfloat16, Context& context);

template <class T>
void Multiply(const Gemm<T>& product, int threads);

}  // namespace mxop::cpu
