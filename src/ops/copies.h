// Kernels that only move elements.
#pragma once

#include "core/view.h"
#include "cpu/context.h"

namespace mxop {

// Rows that lie evenly apart in each of two arrays. Only float32 can be added.
struct RowCopy {
  const void* from;
  int64_t from_stride;
  Output to;
  int64_t to_stride;
  int64_t width;
  int64_t size;  // the elements in all rows
};

struct CopyRows {
  struct Args {
    DType dtype;
    const RowCopy* copies;
    int64_t count;
  };

  static void Run(const Args& args, cpu::Context& context);
};

struct FillWithZeros {
  struct Args {
    void* data;
    int64_t bytes;
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
