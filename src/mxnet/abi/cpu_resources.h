#pragma once

namespace mxop {

// MXNet gives all CPU contexts the same scratch memory and random generators, and the engine hands
// them out in the program's order. A context that waits for a later one would keep them from it.
// From this call on, this thread's operators on cpu(1) and above get their own.
void SeparateCpuResources();

}  // namespace mxop
