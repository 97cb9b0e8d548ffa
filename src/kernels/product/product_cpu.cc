#include "kernels/product/product.h"

#include "cpu/gemm/product.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {

void MultiplyMatrices::Run(const Args& args, cpu::Context& context) {
  cpu::Multiply(args, context.threads);
}

MXOP_CPU_KERNEL(MultiplyMatrices);

}  // namespace mxop
