// Selection and running sums, along the middle axis of an array (outer, length, inner).
//
// All of it orders numbers in one way: the two zeros are equal, and NaN is the largest.
#pragma once

#include "core/view.h"
#include "cpu/context.h"

namespace mxop {

// `length` is at least 1, and below 2^31.
struct Lines {
  const void* data;
  DType dtype;
  int64_t outer, length, inner;

  int64_t count() const { return outer * inner; }
  int64_t size() const { return count() * length; }
};

// What is chosen from each line, as (outer, k, inner). Either may be null, and neither overlaps the
// lines.
struct Chosen {
  void* values;
  void* indices = nullptr;
  DType index_dtype = DType::kInt64;
};

// The first of a line's best elements. As in numpy, a NaN is also the least.
struct FindBest {
  // For the last two the values are bytes: whether any element is true, and whether all are.
  enum class Best { kLargest, kLeast, kNonzero, kZero };

  struct Args {
    Lines lines;
    Best best;
    Chosen chosen;
  };

  static void Run(const Args& args, cpu::Context& context);
};

// The first k elements of each line in order. Ties come as the standard library leaves them, by
// partial_sort up to an eighth of the line and by sort beyond, since that is stock's choice.
struct SortLines {
  struct Args {
    Lines lines;
    int64_t k;
    bool ascends;
    Chosen chosen;
  };

  static void Run(const Args& args, cpu::Context& context);
};

// The sums have the dtype of the lines, and may take their place. Floats are summed in float64.
struct RunningSums {
  struct Args {
    Lines lines;
    bool from_the_end;
    Output sums;
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
