// The operators that src/python/fusion.py puts in the place of a normalization and its activation.
#pragma once

namespace mxop {

// They never reach a file, so their names and arguments are no format.
void RegisterFusedNorms();

}  // namespace mxop
