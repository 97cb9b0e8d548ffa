// Finds the results of fused nodes that may be blocked although stock's are plain, because they
// reach no user, and no operator that fails on a blocked array. That saves reordering them.
#pragma once

#include "mxnet/graph/graph.h"

namespace mxop {

// Sets Planned::hidden of each fused node, from the traits of the operators around it.
void FindHiddenLayouts(const nnvm::Symbol& symbol);

}  // namespace mxop
