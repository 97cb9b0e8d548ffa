#include "cpu/backend.h"
#include "dispatch/cpu_kernel.h"
#include "ops/moments.h"

namespace mxop {

MXOP_CPU_KERNEL(MeanAndVariance);

}  // namespace mxop
