#include "dispatch/cpu_backend.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/reduction/norm.h"

namespace mxop {

MXOP_CPU_KERNEL(Norm);

}  // namespace mxop
