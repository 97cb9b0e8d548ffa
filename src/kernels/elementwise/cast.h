// A dense array in another dtype, with the values that stock's casts in C give on x86.
#pragma once

#include "core/dtype.h"
#include "cpu/context.h"

namespace mxop {

// It takes no bfloat16. The arrays start at the same place and are as large, or do not overlap.
struct Cast {
  struct Args {
    const void* from;
    DType from_dtype;
    void* to;
    DType to_dtype;
    int64_t size;
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
