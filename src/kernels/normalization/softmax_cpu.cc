#include "dispatch/cpu_backend.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/normalization/softmax.h"

namespace mxop {

MXOP_CPU_KERNEL(SoftmaxForward);
MXOP_CPU_KERNEL(SoftmaxBackward);

}  // namespace mxop
