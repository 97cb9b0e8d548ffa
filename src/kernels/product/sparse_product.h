// A matrix in compressed sparse rows, or its transpose, times a dense one. In float32.
//
// Each sum takes its terms in the order in which they are stored, on any number of threads.
#pragma once

#include "core/view.h"
#include "cpu/context.h"

namespace mxop {

struct MultiplySparse {
  struct Args {
    int64_t rows, columns;  // of the sparse matrix, as it is stored
    const int64_t* starts;  // of each row among the places and values, and last their count
    const int64_t* places;  // each is one of the columns
    const float* values;
    bool is_transposed;
    int64_t width;  // of the dense matrix and of the result, which do not overlap
    const float* dense;
    Output result;
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
