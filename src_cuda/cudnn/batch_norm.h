// BatchNorm through cuDNN. Each returns false, with no array changed, if cuDNN cannot do the pass.
#pragma once

#include "ops/batch_norm.h"
#include "src_cuda/card/stream.h"

namespace mxop::cuda {

bool TryCudnnForward(const BatchNormArgs& args, const Stream& stream);
bool TryCudnnBackward(const BatchNormArgs& args, const Stream& stream);

}  // namespace mxop::cuda
