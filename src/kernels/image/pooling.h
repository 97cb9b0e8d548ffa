// The largest value or the mean of each window, in float32.
#pragma once

#include <algorithm>

#include "core/image.h"
#include "cpu/context.h"

namespace mxop {

struct Pool {
  // The inputs of one output along one axis. There is at least one.
  struct Extent {
    int64_t begin, end;
    float count;  // what a mean divides by, which may include padding
  };

  struct Axis {
    int64_t inputs, outputs;
    Window window = {0};  // a size of 0 is adaptive: the outputs share the inputs evenly
    bool counts_pad = false;

    Extent At(int64_t output) const {
      if (window.size == 0) {
        const int64_t begin = output * inputs / outputs;
        const int64_t end = ((output + 1) * inputs + outputs - 1) / outputs;
        return {begin, end, float(end - begin)};
      }
      const int64_t start = output * window.stride - window.pad;
      const int64_t begin = std::max<int64_t>(start, 0),
                    end = std::min(start + window.size, inputs);
      const int64_t with_pad = std::min(window.size, inputs + window.pad - start);
      return {begin, end, float(counts_pad ? with_pad : end - begin)};
    }
  };

  // It is negative and has a low byte of 255, which tells it from both of MKLDNN's formats.
  static constexpr int64_t kMostPlaces = 1 << 23;
  static constexpr int32_t Place(int64_t index) { return ~int32_t(index << 8); }
  static constexpr bool IsPlace(int32_t value) { return value < 0 && (value & 255) == 255; }

  struct Args {
    bool is_max, is_backward;
    Image x, y;  // or their gradients
    // For a maximum, in the shape of y: its Place in its window. Of equal values the first counts,
    // and NaN is above all. A forward pass may leave it out.
    Image places;
    Axis rows, columns;
    // In a volume, `rows` stands for the slices, and each is one row of the images. It is cut into
    // these lines.
    Axis lines = {1, 1, {1}};
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
