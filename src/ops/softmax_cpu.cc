#include "cpu/backend.h"
#include "dispatch/cpu_kernel.h"
#include "ops/softmax.h"

namespace mxop {

MXOP_CPU_KERNEL(SoftmaxForward);
MXOP_CPU_KERNEL(SoftmaxBackward);

}  // namespace mxop
