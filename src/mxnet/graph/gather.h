// Makes one node of ops/steps.h out of several.
#pragma once

#include "mxnet/graph/graph.h"

namespace mxop {

// The members end in `last`, and nothing else reads the others.
nnvm::NodeEntry Gather(const char* op, const nnvm::ObjectPtr& last,
                       const std::function<bool(const nnvm::ObjectPtr&)>& is_member);

}  // namespace mxop
