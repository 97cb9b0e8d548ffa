#include "cpu/kernels.h"

namespace mxop::cpu {

// The build renames this to mxop_kernels_<instruction set>.
extern "C" const Kernels mxop_kernels = {
    MXOP_INSTRUCTION_SET,
    L2NormalizationForward,
    L2NormalizationBackward,
    BatchNormForward,
    BatchNormBackward,
    SampleNormForward,
    SampleNormBackward,
    Normalize,
    ToTensorForward,
    ToTensorBackward,
    ToNormalizedTensorForward,
    ToNormalizedTensorBackward,
    ClipGlobalNorm,
    ClipByNorm,
};

}  // namespace mxop::cpu
