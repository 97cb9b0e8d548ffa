// Work on rows in which the sum depends on the row's largest element, or rows have lengths of their
// own. A row is a channel of a view with outer = 1. Its formula is a struct with:
//
//   Number                           the type of the arithmetic
//   kInputs                          1 for x, or 2 for x and dy
//   kHasPeak, Key(x)                 the peak is the row's largest key
//   Term<Math>(x, dy, peak)          what is summed
//   Factor<Math>(sum)                once for each row
//   Of<Math>(x, dy, peak, factor)    the output. If kMapsTerms, it is given the term in place of x
//   Padding()                        an x that, with a dy of zero, changes neither peak nor sum
//
// The arguments are scalars or vectors of Number. Math has Exp(d) for d <= 0, and Log(s) for s
// >= 1.
#pragma once

#include "core/view.h"

namespace mxop {

// How many elements of each row count. The output is zero beyond them.
struct Lengths {
  const void* values = nullptr;  // null if all do
  DType dtype = DType::kInt32;   // or int64

  int64_t At(int64_t row, int64_t most) const {
    if (!values) return most;
    const int64_t length = dtype == DType::kInt32 ? static_cast<const int32_t*>(values)[row]
                                                  : static_cast<const int64_t*>(values)[row];
    return length < 0 ? 0 : length < most ? length : most;
  }
};

struct RowOperands {
  Operands arrays;  // whose dtype is that of x and dy
  DType out_dtype;
  Lengths lengths;
};

}  // namespace mxop
