// Sums of products of arrays over any axes, as Einstein wrote them.
#pragma once

#include "core/product.h"
#include "cpu/strided/strided.h"
#include "mxnet/binding/call.h"

namespace mxop {

inline constexpr size_t kMostFactors = kMostArrays / 2;

// In bfloat16 if MXOP_PRECISION allows that, and it is faster.
void MultiplyOn(Call& call, Gemm<float> product);

// All the arrays are float32, and share the axes of `space`. An array has a stride of 0 along an
// axis that it lacks, so the result is summed along those. It is dense, and overlaps no factor.
void Contract(Call& call, const Space& space, std::vector<StridedArray> factors,
              const StridedArray& result, float scale = 1);

}  // namespace mxop
