#include "cpu/backend.h"
#include "dispatch/cpu_kernel.h"
#include "ops/sample_norm.h"

namespace mxop {

MXOP_CPU_KERNEL(SampleNormForward);
MXOP_CPU_KERNEL(SampleNormBackward);

}  // namespace mxop
