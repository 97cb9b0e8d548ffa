// Brings `mean` and `std`, each one value or one per channel, to the kernels that need them.
#pragma once

#include <vector>

#include "src_cuda/device/normalize.h"
#include "src_cuda/stream.h"

namespace mxop::cuda {

// Takes the last part of `scratch`.
NormalizeTable MakeTable(const std::vector<double>& mean, const std::vector<double>& std,
                         Scratch& scratch, const Stream& stream);

}  // namespace mxop::cuda
