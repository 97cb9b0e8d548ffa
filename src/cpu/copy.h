#pragma once

#include "core/copy.h"

namespace mxop::cpu {

void Copy(const CopyArgs& args, int threads);

}  // namespace mxop::cpu
