#include "dispatch/cpu_backend.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/normalization/l2_normalization.h"

namespace mxop {

MXOP_CPU_KERNEL(L2NormalizationForward);
MXOP_CPU_KERNEL(L2NormalizationBackward);

}  // namespace mxop
