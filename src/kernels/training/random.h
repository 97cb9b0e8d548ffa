// Dropout's mask and random samples, from the very numbers that stock would draw.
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

// shift + scale * a sample that is uniform from 0 to 1, or else standard normal.
struct DrawSamples {
  struct Args {
    Twister* generators;
    bool has_one_generator;  // as in numpy mode, which also uses both of a pair of normal samples
    bool is_normal;
    float* out;
    int64_t size;
    float shift, scale;
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
