// Connectionist temporal classification (Graves and others, 2006): minus the logarithm of the
// probability of a label, over all the ways to stretch it with repeats and blanks.
#pragma once

#include <vector>

#include "cpu/context.h"

namespace mxop {

// A label that no path can spell has an infinite loss, and no gradient.
struct CtcLoss {
  struct Sequence {
    int64_t steps;
    std::vector<int32_t> label;
  };

  struct Args {
    const float* scores;  // as (step, sequence, symbol), before the softmax
    int64_t steps, symbols;
    int32_t blank;
    const std::vector<Sequence>& sequences;
    float* losses;
    float* gradient;  // of each loss by its scores, or null
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
