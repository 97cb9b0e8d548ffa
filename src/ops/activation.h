// The operands' activation by itself, with no normalization before it.
#pragma once

#include "core/view.h"

namespace mxop {

struct ActivationForward {
  using Args = Operands;
  static void Run(const Args& operands, int threads);
};

struct ActivationBackward {
  using Args = Operands;
  static void Run(const Args& operands, int threads);
};

}  // namespace mxop
