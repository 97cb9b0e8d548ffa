#include "cpu/backend.h"
#include "dispatch/cpu_kernel.h"
#include "ops/norm.h"

namespace mxop {

MXOP_CPU_KERNEL(Norm);

}  // namespace mxop
