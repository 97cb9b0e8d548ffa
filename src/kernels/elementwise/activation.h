// The operands' activation by itself, with no normalization before it.
#pragma once

#include "core/view.h"
#include "cpu/context.h"

namespace mxop {

struct ActivationForward {
  using Args = Operands;
  static void Run(const Args& operands, cpu::Context& context);
};

struct ActivationBackward {
  using Args = Operands;
  static void Run(const Args& operands, cpu::Context& context);
};

}  // namespace mxop
