#include "dispatch/cpu_backend.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/normalization/batch_norm.h"

namespace mxop {

MXOP_CPU_KERNEL(BatchNormForward);
MXOP_CPU_KERNEL(BatchNormBackward);
MXOP_CPU_KERNEL(BatchNormUpdate);

}  // namespace mxop
