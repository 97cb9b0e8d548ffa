// Clipping many arrays at once.
#pragma once

#include "ops/clip_global_norm.h"

namespace mxop::cpu {

// Returns the norm.
double ClipGlobalNorm(const ClipGlobalNormArgs& args, int threads);

// For arrays that are only part of those that `norm` was taken over.
void ClipByNorm(const ClipGlobalNormArgs& args, double norm, int threads);

}  // namespace mxop::cpu
