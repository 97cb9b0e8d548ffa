#include "dispatch/cpu_backend.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/reduction/moments.h"

namespace mxop {

MXOP_CPU_KERNEL(MeanAndVariance);

}  // namespace mxop
