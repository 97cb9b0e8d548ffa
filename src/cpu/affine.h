#pragma once

#include <vector>

#include "core/view.h"
#include "ops/affine.h"

namespace mxop::cpu {

void Affine(const Operands& operands, const std::vector<AffineChannel>& channels, int threads);

}  // namespace mxop::cpu
