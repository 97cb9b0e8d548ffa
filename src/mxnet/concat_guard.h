#pragma once

namespace mxop {

// Stock's concat ends the process on a gradient whose blocks straddle two of its inputs, and fusion
// leaves more gradients blocked. From now on it gets a plain copy of such a one.
void GuardConcatGradient();

}  // namespace mxop
