// Runs one instruction of a program on a run of elements.
#pragma once

#include "core/program.h"

namespace mxop::cpu {

// `out` may be one of the operands.
template <class A>
void RunInstruction(Opcode opcode, const A* const (&operands)[3], A* out, int64_t count);

}  // namespace mxop::cpu
