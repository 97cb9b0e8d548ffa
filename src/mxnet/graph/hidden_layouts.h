// Finds the results of fused nodes that may be blocked although stock's are plain, because they
// reach no user, and no operator that fails on a blocked array. That saves reordering them.
#pragma once

#include "mxnet/graph/graph.h"

namespace mxop {

// Each is an argument of every fused normalization, and says that the result may have any layout.
inline constexpr const char* kLayoutArguments[] = {"hides_output", "hides_data_gradient",
                                                   "hides_addend_gradient"};

// Sets those arguments, and a fused chain's.
void FindHiddenLayouts(const nnvm::Symbol& symbol);

}  // namespace mxop
