// In prediction, stock's kernels reorder a weight in place, which spares them that work in later
// calls and leaves no copy that could be stale. But other code may hold the weight's memory.
#pragma once

#include <mxnet/ndarray.h>

namespace mxop {

// Whether a fused layer may let them. Not if the memory is borrowed, or has been exported.
bool MayBeReordered(const mxnet::NDArray& weight);

// The same answer, just before they get the weight.
bool AllowReordering(const mxnet::NDArray& weight);

// Makes a weight plain once the current operation has ended, and for good. For one that our own
// kernels read too, which would otherwise go back and forth.
void KeepPlain(const mxnet::NDArray& weight);

}  // namespace mxop
