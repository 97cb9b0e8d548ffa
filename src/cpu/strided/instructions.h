// Runs one instruction of a program on a run of elements.
#pragma once

#include "core/program.h"

namespace mxop::cpu {

// `out` may be one of the operands.
void RunInstruction(Opcode opcode, const float* const (&operands)[3], float* out, int64_t count);

}  // namespace mxop::cpu
