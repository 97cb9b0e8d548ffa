// ROIAlign, ROIPooling, and the suppression of overlapping boxes.
#pragma once

#include <vector>

#include "core/image.h"
#include "core/view.h"
#include "cpu/context.h"

namespace mxop {

// Each bin of a region is the mean of bilinear samples. That is a weighted sum of some rows and
// columns of one image, and the gradient is the transposed sum.
struct AlignRegions {
  struct Tap {
    int32_t input;
    double weight;
  };

  struct Region {
    int64_t image;  // negative for padding, whose bins are zeros
    int64_t bins;   // where its rows' bins start in `starts`. Those of its columns follow
  };

  struct Args {
    bool is_backward;
    DType dtype;
    // x or dx, and y or dy, with a region for each image. Only float32 may be blocked.
    Image map, pooled;
    const std::vector<Region>& regions;
    const std::vector<int64_t>& starts;  // of each bin's taps, and the end of the last
    const std::vector<Tap>& taps;
    bool has_channel_per_bin;
  };

  static void Run(const Args& args, cpu::Context& context);
};

// Each bin of a region is the first largest of its pixels, in float32. NaN is passed over.
struct PoolRegions {
  struct Span {
    int32_t begin, end;
  };

  struct Args {
    Image map, pooled;
    int32_t* sources;       // like `pooled`: where each lies in a plain map, or -1 in an empty bin
    const int64_t* images;  // of each region
    const Span* spans;      // for each region, those of its rows and then of its columns
  };

  static void Run(const Args& args, cpu::Context& context);
};

// Goes through the valid boxes of each batch from the best score down, equal ones in their order,
// and keeps each that overlaps none of those kept before.
struct SuppressBoxes {
  struct Args {
    DType dtype;  // float32 or float64
    const void* boxes;
    int64_t batch, count, width;
    int64_t score, corners, label;  // columns. The last is negative if there is none
    bool has_centres;               // and sizes, in the place of corners
    bool across_labels;
    float background, least_score, most_overlap;
    int64_t most;   // of the best, which are looked at
    int64_t* kept;  // (batch, count): rows of all the boxes, and then -1
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
