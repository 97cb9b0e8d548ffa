// MXOP_PRECISION: whether products may round their operands to bfloat16.
#pragma once

namespace mxop {

// Only if the setting asks for it and the processor can. If it cannot, the first call says so.
// Throws std::runtime_error if the value is unknown.
bool RoundsProducts();

}  // namespace mxop
