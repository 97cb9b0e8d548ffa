#include "dispatch/cpu_backend.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/normalization/sample_norm.h"

namespace mxop {

MXOP_CPU_KERNEL(SampleNormForward);
MXOP_CPU_KERNEL(SampleNormBackward);

}  // namespace mxop
