// Dropout's mask, from the very numbers that stock would draw.
#pragma once

#include "cpu/context.h"

namespace mxop {

// std::mt19937, as libstdc++ lays it out. Only the low 32 bits of a word are used.
struct Twister {
  static constexpr int kWords = 624;

  uint64_t words[kWords];
  uint64_t position;
};

struct DrawMask {
  struct Args {
    Twister* generators;  // MXNet's 1,024, of which each serves a run of the elements
    float* mask;          // gets 1 / keep, or 0
    int64_t size;
    float keep;
    bool keeps_equal;  // an element whose number is exactly `keep`
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
