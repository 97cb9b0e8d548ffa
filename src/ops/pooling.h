// The largest value or the mean of each window, in float32.
#pragma once

#include <vector>

#include "core/image.h"
#include "cpu/context.h"

namespace mxop {

struct Pool {
  // The inputs of one output along one axis. There is at least one.
  struct Extent {
    int64_t begin, end;
    float count;  // what a mean divides by, which may include padding
  };

  struct Args {
    bool is_max, is_backward;
    Image x, y;  // or their gradients
    // For a maximum, in the shape of y: the complement of its place in its window, as an int32. Of
    // equal values the first counts, and NaN is above all. A forward pass may leave it out.
    Image places;
    std::vector<Extent> rows, columns;
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
