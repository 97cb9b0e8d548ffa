// Products of float32 matrices, for dense layers and attention.
#pragma once

#include "core/product.h"
#include "cpu/context.h"

namespace mxop {

struct MultiplyMatrices {
  using Args = Gemm<float>;

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
