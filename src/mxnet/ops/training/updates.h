// What the update operators and the step of a whole model share.
#pragma once

#include <vector>

#include "kernels/training/updates.h"
#include "mxnet/binding/call.h"

namespace mxop {

// The arrays of one parameter, in the order of stock's operators: the weight, the gradient, the
// rule's states, and the master weights if there are any. False if the kernel does not take them.
bool CanUpdate(UpdateRule rule, bool has_master, const std::vector<Call::Array>& arrays);

// Whether MXOP_REPLACE takes in every operator of this rule.
bool IsReplaced(UpdateRule rule);

}  // namespace mxop
