// Which kernel serves a layer. Shapes, layouts and the mode alone decide, so runs repeat.
#pragma once

#include <cmath>

#include "mxnet/ops/convolution/convolution.h"

namespace mxop {

// For a pass of the operator by itself.
struct Choice {
  Algorithm of_data = Algorithm::kDirect;  // for its result, or else for its data's gradient
  Algorithm of_weight = Algorithm::kDirect;
  // The nanoseconds by which each beats stock, and what stock loses besides if the data is blocked.
  double data_gain = -INFINITY, weight_gain = -INFINITY, unblocking = 0;
};

// In prediction stock's kernel keeps its weights reordered, and so is harder to beat.
Choice Choose(const ConvolutionShape& shape, bool is_forward, bool predicts);

// What a fused layer knows besides its shapes.
struct Surroundings {
  bool reads_blocks, adds_blocks, has_epilogue;
  bool may_reorder_weight;  // see binding/weight_layouts.h
  bool may_be_all_plain;    // its data and any addend are, and no reader gains by blocks
};

// For a fused layer, which can use every kernel.
Algorithm ChooseForFusedLayer(const ConvolutionShape& shape, const Surroundings& around);

// Whether InvertedBottleneck beats a kernel for each layer. It has this data, and its depthwise
// layer has this window and this output.
bool SuitsBottleneck(const mxnet::TShape& data, const Window& rows, const mxnet::TShape& filtered);

// Whether it should then take the third layer too.
bool SuitsProjection(int64_t hidden, int64_t outputs);

}  // namespace mxop
